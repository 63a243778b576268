"""What a provider finds out about its server, and how it changes requests to suit."""

"""What the call log costs, and how it and evaluation grow."""

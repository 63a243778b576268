"""What a tuning answers, how often it is right, and what it costs."""

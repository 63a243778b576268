"""Whether planning pays."""

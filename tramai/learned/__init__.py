"""What a tuning holds, and how it judges an input. Making one is in `quality.tuning`."""

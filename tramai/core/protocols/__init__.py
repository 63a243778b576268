"""What the engine asks of providers, chat memories and allowances."""

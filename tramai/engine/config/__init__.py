"""Settings as data: the engine's `defaults` and `operations`, and the TOML file that holds them."""

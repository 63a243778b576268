"""From a model's name to the routes that serve it."""

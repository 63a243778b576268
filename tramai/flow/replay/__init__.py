"""A run as one HTML page, made from its journal alone."""

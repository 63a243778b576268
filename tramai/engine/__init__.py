"""The proxy, and the path of one call: a module for each step. `path.py` shows their order."""

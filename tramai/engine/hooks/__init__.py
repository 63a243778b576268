"""Runs the user's observers and interceptors."""

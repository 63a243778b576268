"""Embedding calls."""

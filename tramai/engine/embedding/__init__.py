"""Embedding calls, and the step of a tuned call that rests on them."""

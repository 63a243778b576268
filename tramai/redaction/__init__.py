"""Replaces the matches of a pattern in text that arrives in pieces, and that may be or hold JSON."""

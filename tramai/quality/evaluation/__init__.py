"""Measuring a method, and comparing two measurements."""

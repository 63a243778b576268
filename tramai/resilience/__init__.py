"""Policies that keep calls alive and within limits."""

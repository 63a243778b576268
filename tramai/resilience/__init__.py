"""Policies that keep calls alive and within limits. Each is told the time, and can be tested alone."""

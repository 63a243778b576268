"""Threads, event loops, locks, and all handling of forks."""

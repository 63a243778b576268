"""Runs stages in this process."""

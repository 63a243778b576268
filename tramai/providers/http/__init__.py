"""Sending a request and receiving its bytes."""

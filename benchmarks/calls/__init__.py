"""What a call costs its client: tramai beside its peers."""

"""What the stores that keep data in files have in common."""

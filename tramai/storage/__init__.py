"""What the stores that keep data in SQLite or Redis have in common."""

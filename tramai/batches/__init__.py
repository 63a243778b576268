"""Many calls of one method."""

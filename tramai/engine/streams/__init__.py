"""The reader's end of a streamed call."""

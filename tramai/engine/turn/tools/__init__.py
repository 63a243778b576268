"""The tool calls of a turn: reading them, approving them, running them and taking their results."""

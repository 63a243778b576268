"""From a decorated Protocol to checked operations, and from arguments to messages."""

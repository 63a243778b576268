"""From a prompt to a valid answer: memory, the cache, tool rounds and repairs."""

"""The deterministic scheduler, and the history that it reads."""

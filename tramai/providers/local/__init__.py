"""llama.cpp, embedded. Its dependencies, the `local` extra, are imported on first use."""

from tramai.providers.local.provider import LocalProvider

__all__ = ["LocalProvider"]

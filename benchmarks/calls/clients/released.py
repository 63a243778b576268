"""The same program on tramai's first release, which `run` puts first on this worker's path."""

from benchmarks.calls.clients.tramai import Client

__all__ = ["Client"]

"""Starts llama.cpp's server. Run as a script, which imports nothing of tramai, it tries to load a file."""

import os
import secrets
import sys
from typing import Any

SILENT, ERRORS_ONLY = -1, 1


def start(path: str, *, key: str, context_size: int, verbosity: int = SILENT) -> Any:
    """A server on a free loopback port. It stops when its last reference goes."""
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = path
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.offline = True
    params.ui = False
    params.verbosity = verbosity
    params.n_ctx = context_size
    params.n_parallel = 1
    params.cache_ram_mib = 256  # for the prompts of earlier requests; the default is 8 GiB
    params.sampling.temp = 0.2  # small models ramble at the default of 0.8
    if hasattr(os, "sched_getaffinity") and len(cores := os.sched_getaffinity(0)) != os.cpu_count():
        # llama.cpp counts the machine's cores, and crawls if it may use only some of them.
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = len(cores)
    server = xllamacpp.Server(params)
    # A server that is stopped before its task loop has begun misses the signal, and hangs for good.
    server.handle_completions({"prompt": "Hello", "n_predict": 1})
    return server


if __name__ == "__main__":
    start(sys.argv[1], key=secrets.token_urlsafe(), context_size=256, verbosity=ERRORS_ONLY)

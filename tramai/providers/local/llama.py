"""Starts llama.cpp's server. Run as a script, which imports nothing of tramai, it tries to load a file."""

import importlib
import os
import secrets
import sys
from typing import Any

SILENT, ERRORS_ONLY = -1, 1


def start(path: str, *, key: str, context_size: int, verbosity: int = SILENT) -> Any:
    """A server on a free loopback port. It stops when its last reference goes."""
    xllamacpp = _import_binding()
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
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _threads()
    server = xllamacpp.Server(params)
    # A server that is stopped before its task loop has begun misses the signal, and hangs for good.
    server.handle_completions({"prompt": "Hello", "n_predict": 1})
    return server


def _threads() -> int:
    """One a core. Left alone it takes four on any machine, and more threads than cores halve its speed."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return cpus if cpus <= 4 else min(max(4, cpus // 2), 8)  # larger machines count hyperthreads


def _import_binding() -> Any:
    """OpenMP's threads spin while they wait, which slows them badly once anything else wants a core.

    It reads the setting that limits this as it is loaded, and has no other way to take it.
    """
    borrowed = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
    if borrowed:
        os.environ["GOMP_SPINCOUNT"] = "1000"
    try:
        return importlib.import_module("xllamacpp")
    finally:
        if borrowed:
            os.environ.pop("GOMP_SPINCOUNT", None)


if __name__ == "__main__":
    start(sys.argv[1], key=secrets.token_urlsafe(), context_size=256, verbosity=ERRORS_ONLY)

"""The script that runs llama.cpp's server. It imports nothing of tramai, so that it starts quickly.

It takes a file and a context size as arguments and the key on stdin, prints its address, and serves
until stdin closes, which happens however its parent ends.
"""

import os
import sys


def threads() -> int:
    """One a core. Left alone it takes four on any machine, and more threads than cores halve its speed."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return cpus if cpus <= 4 else min(max(4, cpus // 2), 8)  # larger machines count hyperthreads


def main() -> None:
    os.environ["GGML_NO_BACKTRACE"] = "1"
    # OpenMP's threads spin while they wait, which slows them badly once anything else wants a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = sys.argv[1]
    params.n_ctx = int(sys.argv[2])
    params.api_keys = [input()]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.offline = True
    params.ui = False
    params.verbosity = 1  # errors only
    params.n_parallel = 1
    params.cache_ram_mib = 256  # for the prompts of earlier requests; the default is 8 GiB
    params.sampling.temp = 0.2  # small models ramble at the default of 0.8
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads()
    server = xllamacpp.Server(params)
    try:
        print(server.listening_address, flush=True)
        sys.stdin.read()
    finally:
        os._exit(0)  # the server's own shutdown can hang


if __name__ == "__main__":
    main()

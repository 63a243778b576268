"""Starts the server and the clients, and lets the clients take turns."""

import contextlib
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.calls.cases import BATCH_SIZES, CASES, CLIENTS, MEMORY, RELEASED_COMMIT
from benchmarks.calls.workload import CROWD

ROOT = Path(__file__).parents[2]
SLICE = 0.03  # seconds of one client's turn

# A child gets no other variable: no key, proxy or tracing set-up of the user's, and nothing to download.
QUIET = {
    "BAML_LOG": "off",
    "DO_NOT_TRACK": "1",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it looks for a .env file
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def run(clients, cases, rounds, batch_sizes=BATCH_SIZES):
    """{case: {client: median CPU seconds}}, and for memory {calls: peak bytes}."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 10 * CROWD:  # The server holds every client's connections.
        resource.setrlimit(resource.RLIMIT_NOFILE, (10 * CROWD if hard < 0 else min(10 * CROWD, hard), hard))
    results = {}
    with tempfile.TemporaryDirectory() as folder, _child(folder, "server") as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        if "baml" in clients:
            _generate_baml(folder)
        if "released" in clients:
            _export_release(folder)

        def first_call(client):
            with _child(folder, "worker", client, url) as worker:
                return _ask(worker, "first_call")

        with contextlib.ExitStack() as stack:
            workers = {c: stack.enter_context(_child(folder, "worker", c, url)) for c in clients}
            for worker in workers.values():
                _ask(worker, "first_call")
            for name in (name for name in cases if name in CASES):
                print(f"Measuring: {CASES[name].title}", file=sys.stderr)
                if name == "import":
                    results[name] = _interleave(clients, name, rounds, first_call)
                else:
                    results[name] = _measure(workers, name, rounds)
        if MEMORY in cases and "tramai" in clients:
            print("Measuring: memory", file=sys.stderr)
            with _child(folder, "worker", "tramai", url) as worker:
                peaks = _ask(worker, "memory", batch_sizes)
            results[MEMORY] = dict(zip(map(str, batch_sizes), peaks, strict=True))
    return results


def _measure(workers, name, rounds):
    warm_up = CASES[name].warm_up or name
    able = [client for client, worker in workers.items() if _ask(worker, "measure", warm_up, SLICE)]
    return _interleave(able, name, rounds, lambda client: _ask(workers[client], "measure", name, SLICE))


def _interleave(clients, name, rounds, sample):
    """Each client's median. One that is slower than the case's share of time sits some rounds out."""
    samples = {client: [] for client in clients}
    used = dict.fromkeys(clients, 0.0)
    for number in range(rounds):
        for client in clients[::-1] if number % 2 else clients:
            turns = len(samples[client])
            if not turns or used[client] * (turns + 1) / turns <= (number + 1) * CASES[name].share:
                start = time.perf_counter()
                samples[client].append(sample(client))
                used[client] += time.perf_counter() - start
    return {client: statistics.median(found) for client, found in samples.items()}


@contextlib.contextmanager
def _child(folder, module, *arguments):
    path = [Path(folder, "released"), ROOT] if "released" in arguments else [ROOT]
    environment = {**QUIET, "HOME": folder, "PYTHONPATH": os.pathsep.join(map(str, path))}
    command = [sys.executable, "-m", f"benchmarks.calls.{module}", *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=folder, env=environment
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def _ask(worker, name, *arguments):
    print(json.dumps([name, arguments]), file=worker.stdin, flush=True)
    line = worker.stdout.readline()
    if not line:
        raise SystemExit(f"{CLIENTS[worker.args[3]]} failed in {name}{arguments}. Its error is above.")
    return json.loads(line)


def _export_release(folder):
    archive = Path(folder, "released.zip")
    packages = ["tramai", "tramai_structured", "tramai_memory"]
    if subprocess.run(["git", "archive", "-o", archive, RELEASED_COMMIT, *packages], cwd=ROOT).returncode:
        raise SystemExit(
            "The first release is read from git. Use a full clone, or leave it out of --clients."
        )
    shutil.unpack_archive(archive, Path(folder, "released"))


def _generate_baml(folder):
    shutil.copytree(Path(__file__).parent / "clients" / "baml_src", Path(folder, "baml_src"))
    command = [Path(sys.executable).with_name("baml-cli"), "generate", "--no-version-check"]
    subprocess.run(command, cwd=folder, env={**QUIET, "HOME": folder}, check=True)

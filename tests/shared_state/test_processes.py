"""Four processes, one Redis and one model server."""

import contextlib
import json
import subprocess
import sys
import threading
from collections import Counter

import pytest

from tests.support.programs import ROOT
from tests.support.server import HANG, Server, chat, error


class Worker(subprocess.Popen):
    def __init__(self):
        command = [sys.executable, "-m", "tests.shared_state.worker"]
        super().__init__(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)

    def begin(self, job):
        print(json.dumps(job), file=self.stdin, flush=True)

    def outcomes(self):
        return json.loads(self.stdout.readline())


def run(workers, job):
    for worker in workers:
        worker.begin(job)
    return Counter(outcome for worker in workers for outcome in worker.outcomes())


@pytest.fixture(scope="module")
def fleet(redis_server):
    with contextlib.ExitStack() as stack, Server() as server:
        workers = [stack.enter_context(Worker()) for _ in range(4)]
        run(workers, {"redis": redis_server.url, "prefix": "warm-up", "server": server.url})
        yield workers


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def job(url, prefix, server):
    return {"redis": url, "prefix": prefix, "server": server.url}


def test_they_stay_within_one_allowance(fleet, server, job):
    outcomes = run(fleet, job | {"calls": 25, "tokens": 600})
    assert outcomes.keys() == {"ok", "AllowanceExceededError"}
    assert 570 <= 15 * len(server.requests) <= 600 and outcomes["ok"] == len(server.requests)


def test_they_stay_within_one_rate_limit(fleet, server, job):
    outcomes = run(fleet, job | {"calls": 10, "rate": 12, "deadline": 1.5})
    assert outcomes == {"ok": 12, "DeadlineExceededError": 28} and len(server.requests) == 12


def test_they_share_one_cache(fleet, server, job):
    job |= {"cacheable": True}
    assert run(fleet[:1], job) + run(fleet, job) == {"ok": 5} and len(server.requests) == 1


def test_they_share_one_hold(fleet, server, job):
    server.replies = [error(429, headers={"retry-after": "1"}), *["ok"] * 3]
    run(fleet[:1], job)
    assert run(fleet[1:], job) == {"ok": 3}
    assert server.requests[1].time >= server.requests[0].time + 1


def test_they_share_one_breaker(fleet, server, job):
    server.replies = [error(503)] * 2
    run(fleet[:2], job)
    assert run(fleet, job) == {"CircuitOpenError": 4}


def test_exactly_one_of_them_probes(fleet, server, job):
    probe, gate = chat("ok"), threading.Event()
    probe.before = gate
    server.replies = [error(503), error(503), probe, *["ok"] * 8]
    job |= {"open_duration": 0}
    run(fleet[:2], job)
    threading.Timer(1.5, gate.set).start()
    assert run(fleet, job | {"calls": 5}) == {"ok": 1, "CircuitOpenError": 19}
    assert run(fleet, job | {"calls": 2}) == {"ok": 8}


def test_a_killed_process_loses_its_reservation_and_its_probe(fleet, server, job):
    server.replies = [error(503), error(503), HANG, "ok"]
    job |= {"open_duration": 0, "tokens": 25}
    run(fleet[:2], job)
    with Worker() as doomed:
        doomed.begin(job)
        server.wait_until(lambda: len(server.requests) == 3, timeout=30)
        assert run(fleet[:1], job) == {"CircuitOpenError": 1}
    server.wait_until(lambda: run(fleet[:1], job) == {"ok": 1}, timeout=10)


def test_they_go_on_alone_in_an_outage_and_share_again_after_it(fleet, server, job, own_redis_server):
    job |= {"redis": own_redis_server.url}
    assert run(fleet, job | {"tokens": 75}) == {"ok": 4}
    own_redis_server.stop()
    assert run(fleet, job | {"cacheable": True}) == {"alone": 4}
    assert run(fleet, job | {"tokens": 75}) == {"StoreError": 4}
    own_redis_server.start()
    assert run(fleet, job | {"tokens": 80}) == {"ok": 1, "AllowanceExceededError": 3}
    assert len(server.requests) == 9

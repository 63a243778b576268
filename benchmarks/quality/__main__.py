"""What the call log costs a call, how fast a large log answers, and how evaluation grows with its cases."""

import argparse
import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Literal, Protocol

from benchmarks.calls.clients.tramai import Billing
from benchmarks.calls.workload import KEY, question
from tramai import (
    CallContext,
    CallReport,
    Case,
    Message,
    ModelRequest,
    ModelResponse,
    TramaiEngine,
    Usage,
    ai_service,
    operation,
)
from tramai.providers import OpenAIProvider
from tramai.quality import SqliteCallLog, evaluate

_ROUNDS, _CALLS = 15, 300


def overhead(folder):
    """CPU of the whole process, so the writer's thread counts. Rounds alternate, so that load hits both."""
    command = [sys.executable, "-m", "benchmarks.calls.server"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        for name, kind in (("text", "text"), ("structured", "invoice")):
            for keeps in (False, True):
                with SqliteCallLog(folder / f"{name}{keeps}.db", keep_arguments=keeps) as log:
                    off, on = asyncio.run(_with_and_without(url, log, name, kind))
                ratio = statistics.median(b / a for a, b in zip(off, on, strict=True))
                print(f"{name}, keep_arguments={keeps}: {ratio:.2f} times {min(off) * 1e6 / _CALLS:.0f} us")


async def _with_and_without(url, log, name, kind):
    engines = [
        TramaiEngine(OpenAIProvider(api_key=KEY, base_url=url), observers=each) for each in ([], [log])
    ]
    methods, seconds = [getattr(each.create(Billing), name) for each in engines], ([], [])
    for _ in range(_ROUNDS + 1):
        for method, spent in zip(methods, seconds, strict=True):
            began = time.process_time()
            for number in range(_CALLS):
                await method(question(kind, number))
            log.calls(limit=0)  # waits for the writer
            spent.append(time.process_time() - began)
    for engine in engines:
        await engine.aclose()
    return [each[1:] for each in seconds]


def large_log(folder, count):
    """The calls are told to the log as the engine would tell them, with no model behind them."""
    request = ModelRequest("m", [Message("user", "A question of a usual length. " * 8)])
    with SqliteCallLog(folder / "large.db", max_bytes=2**34) as log:
        for n in range(count):
            names = {"call_id": f"{n * 2654435761 % 2**32:032x}", "conversation_id": f"c{n // 10}"}
            call = log.on_call_started(CallContext("Desk", f"m{n % 7}", namespace=f"t{n % 1000}", **names))
            call.on_provider_request(request)
            error = None if n % 5000 else ValueError()
            call.on_call_completed(CallReport(Usage(60, 9), 0.001, route="openai:m", attempts=1, error=error))
            if n % 10_000 == 0:
                log.calls(limit=0)
        print(f"A log of {log.spend(by=[])[0]['calls']:,} calls, {log.dropped} dropped:")
        filters = [{}, {"method": "Desk.m3"}, {"namespace": "t7"}, {"namespace": None}, {"failed": True}]
        filters += [{"method": "Desk.m3", "failed": True}, {"conversation_id": "c5"}, {"since": time.time()}]
        filters += [{"namespace": "t0", "failed": False}, {"namespace": "t7", "failed": True}]
        jobs = {f"calls({each})": partial(log.calls, **each) for each in filters}
        jobs |= {"get": partial(log.get, f"{0:032x}"), "spend()": log.spend}
        jobs |= {"spend(day)": partial(log.spend, "day"), "delete(t7)": partial(log.delete, "t7")}
        for name, job in jobs.items():
            began, cpu = time.perf_counter(), time.process_time()
            job()
            wall, cpu = time.perf_counter() - began, time.process_time() - cpu
            print(f"  {name}: {wall * 1000:,.1f} ms, {cpu * 1000:,.1f} ms of CPU")


@ai_service
class Desk(Protocol):
    @operation("{{ text }}")
    async def classify(self, text: str) -> Literal["card", "loan"]: ...


class Instant:
    name = "instant"

    async def complete(self, request):
        return ModelResponse('"card"', usage=Usage(10, 1))


def growth():
    seconds = []
    with TramaiEngine(Instant(), model="m") as engine:
        for count in (100, 10_000, 100_000):  # the first loads what is imported on use
            cases = [Case({"text": str(n)}, "card" if n % 9 else "loan") for n in range(count)]
            began = time.process_time()
            evaluate(engine.create(Desk).classify, cases)
            seconds.append(time.process_time() - began)
    print(f"10,000 cases: {seconds[1]:.1f} s of CPU. 100,000: {seconds[2] / seconds[1]:.1f} times that")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["overhead", "log", "growth"])
    parser.add_argument("--calls", type=int, default=1_000_000, help="in the large log")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts = {
            "overhead": partial(overhead, Path(folder)),
            "log": partial(large_log, Path(folder), arguments.calls),
            "growth": growth,
        }
        for name, part in parts.items():
            if arguments.only in (None, name):
                part()


if __name__ == "__main__":
    main()

"""The workloads in tramai. Each gives the seconds that it took."""

import asyncio
import time

from tramai.flow import END, START, Flow, FlowRunner, PostgresRunStore, SqliteRunStore


def plain_increment(n: int) -> int:
    return n + 1


async def increment(n: int) -> int:
    return n + 1


async def total(parts: list[int]) -> int:
    return sum(parts)


def build(shape, size, *, plain=False, pause=False):
    flow = Flow(shape, input=int, output=int, max_steps=size + 5)
    step = flow.stage(plain_increment if plain else increment)
    last = flow.pause("wait", input=int, output=int) if pause else END
    if shape == "loop":
        flow.route(START, to=step)
        flow.route(step, when=lambda n: n < size, to=step)
        flow.route(step, to=last)
    else:
        join = flow.stage(total)
        flow.route(START, to=step, each=lambda _: [0] * size, join=join)
        flow.route(join, to=last)
    flow.check()
    return flow


def open_store(place):
    return (PostgresRunStore if "://" in str(place) else SqliteRunStore)(place)


async def timed(path, work):
    with open_store(path) as store:
        await (runner := FlowRunner(runs=store)).list_runs()  # so that its tables are made
        began = time.perf_counter()
        result = await work(runner)
        return time.perf_counter() - began, result


def run(shape, size, path, *, plain=False):
    flow = build(shape, size, plain=plain)
    seconds, result = asyncio.run(timed(path, lambda runner: runner.run(flow, 0)))
    assert result.output == size
    return seconds


def resume(shape, size, path):
    """Answer a pause that follows `size` committed steps, through a store that was just opened."""
    flow = build(shape, size, pause=True)
    _, paused = asyncio.run(timed(path, lambda runner: runner.run(flow, 0, run_id="r")))
    answers = {request.id: request.value for request in paused.requests}
    seconds, result = asyncio.run(timed(path, lambda runner: runner.resume(flow, "r", answers=answers)))
    assert result.output == size
    return seconds

import asyncio
import itertools
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.clock import now, timed_engine, virtual_time
from tests.support.server import HANG, Server, error
from tests.support.services import Desk, collect
from tramai import (
    ConfigurationError,
    Price,
    ProviderError,
    RoutesExhaustedError,
    SqliteResponseCache,
    TramaiEngine,
    batch,
    call_options,
    with_options,
)
from tramai.providers import OpenAIProvider
from tramai.testing import FakeProvider


def text_of(request):
    return request.messages[0].content


def numbers(taken, count=None):
    for n in itertools.islice(itertools.count(), count):
        taken.append(n)
        yield str(n)


@pytest.mark.parametrize("form", ["blocking", "async", "lambda", "async lambda"])
def test_each_outcome_is_beside_its_item_and_a_bad_one_stops_nothing(form):
    provider = FakeProvider(
        lambda r: ProviderError("No.", status=400) if text_of(r) == "c" else text_of(r).upper()
    )
    with TramaiEngine(provider) as engine:
        desk = engine.create(Desk)
        method = {"blocking": desk.say, "async": desk.ask, "lambda": lambda text: desk.say(text)}.get(
            form, lambda text: desk.ask(text)
        )
        for outcomes in (
            list(batch(method, list("abcd"))),
            asyncio.run(collect(batch(method, list("abcd")))),
        ):
            rows = sorted((each.index, each.item, each.value, each.error is None) for each in outcomes)
            assert rows == [
                (0, "a", "A", True),
                (1, "b", "B", True),
                (2, "c", None, False),
                (3, "d", "D", True),
            ]


def test_concurrency_is_bounded_and_input_is_read_lazily():
    taken = []
    with (
        Server(lambda _: asyncio.sleep(0.01, "ok")) as server,
        TramaiEngine(OpenAIProvider(base_url=server.url), model="m") as engine,
    ):
        for done, _ in enumerate(batch(engine.create(Desk).say, numbers(taken), concurrency=4), 1):
            assert len(taken) <= done + 4
            if done == 20:
                break
        assert 1 < server.most_in_flight <= 4
        server.wait_until(lambda: server.in_flight == 0)


def test_input_is_read_in_the_callers_thread_and_its_error_comes_last():
    def rows(connection):
        yield from (text for (text,) in connection.execute("SELECT 'a' UNION SELECT 'b'"))
        raise OSError("The disk went away.")

    values = []
    with (
        TramaiEngine(FakeProvider(text_of)) as engine,
        closing(sqlite3.connect(":memory:")) as connection,
        pytest.raises(OSError, match="disk"),
    ):
        values.extend(outcome.value for outcome in batch(engine.create(Desk).say, rows(connection)))
    assert sorted(values) == ["a", "b"]


@virtual_time
async def test_a_slow_async_source_does_not_hold_up_outcomes():
    async def source():
        for text in "abc":
            yield text
            await asyncio.sleep(10)

    started, desk = now(), timed_engine(FakeProvider(text_of)).create(Desk)
    seen = [(outcome.value, now() - started) async for outcome in batch(desk.ask, source(), concurrency=2)]
    assert seen == [("a", 0), ("b", 10), ("c", 20)]


async def test_options_are_those_in_force_when_the_batch_is_made():
    desk = TramaiEngine(FakeProvider(lambda request: request.model)).create(Desk)
    with call_options(model="mine"):
        job = batch(desk.ask, ["a"])
    assert [outcome.value async for outcome in job] == ["mine"]
    with pytest.raises(ConfigurationError, match="once"):
        await collect(job)


@pytest.mark.parametrize("failure", [{"status": 503}, {"status": 500}, {"status": 429, "retry_after": 1}])
@virtual_time
async def test_an_outage_is_waited_out_without_reading_on(failure):
    taken, during, started = [], [], now()

    def reply(request):
        if len(taken) > 20 and now() - started < 90:
            during.append(len(taken))
            return ProviderError("Down.", **failure)
        return text_of(request)

    outcomes = await collect(
        batch(timed_engine(FakeProvider(reply)).create(Desk).ask, numbers(taken, 99), concurrency=4)
    )
    assert sorted(int(each.value) for each in outcomes) == list(range(99))
    assert max(during) <= 24


@pytest.mark.parametrize(("failure", "seconds"), [({"status": 503}, 120), ({"out_of_quota": True}, 0)])
@virtual_time
async def test_an_outage_that_lasts_stops_the_batch(failure, seconds):
    taken, outcomes, started = [], [], now()
    desk = timed_engine(FakeProvider(lambda _: ProviderError("Down.", **failure))).create(Desk)
    with pytest.raises(RoutesExhaustedError, match="batch stopped"):
        async for outcome in batch(desk.ask, numbers(taken), concurrency=4):
            outcomes.append(outcome)
    assert len(outcomes) == len(taken) < 12
    assert seconds <= now() - started < seconds + 5


@pytest.mark.parametrize(
    "refusal",
    [
        error(401),
        error(400, details=[{"reason": "API_KEY_INVALID"}]),
        error(403, "The security token included in the request is expired"),
    ],
)
async def test_a_bad_key_stops_the_batch_however_its_vendor_says_so(refusal):
    taken = []
    with Server(refusal) as server:
        async with TramaiEngine(OpenAIProvider(base_url=server.url, api_key="k"), model="m") as engine:
            with pytest.raises(ProviderError, match="batch stopped"):
                await collect(batch(engine.create(Desk).ask, numbers(taken, 100), concurrency=4))
    assert len(taken) < 12


@pytest.mark.parametrize(("status", "concurrency"), [(500, 1), (500, 8), (503, 1), (503, 8)])
@virtual_time
async def test_items_that_break_the_server_do_not_stop_the_rest(status, concurrency):
    provider = FakeProvider(
        lambda r: ProviderError("Boom.", status=status) if text_of(r)[-1] == "7" else "ok"
    )
    outcomes = await collect(
        batch(timed_engine(provider).create(Desk).ask, numbers([], 50), concurrency=concurrency)
    )
    assert (len(outcomes), sorted(each.index for each in outcomes if each.error)) == (50, [7, 17, 27, 37, 47])


def test_a_restarted_job_does_not_pay_twice(tmp_path):
    def run(count):
        provider = FakeProvider(text_of)
        with (
            SqliteResponseCache(tmp_path / "cache.db") as cache,
            TramaiEngine(provider, cache=cache) as engine,
        ):
            desk = with_options(engine.create(Desk), cacheable=True, cache_ttl=None)
            assert (
                len([each for each in batch(desk.say, numbers([], count)) if each.value == each.item])
                == count
            )
        return len(provider.requests)

    assert (run(30), run(50)) == (30, 20)


def test_the_bar_shows_failures_tokens_and_cost_and_by_default_needs_a_terminal(capsys):
    provider = FakeProvider(lambda r: ProviderError("No.", status=400) if text_of(r) == "b" else "ok")
    with TramaiEngine(provider, model="m", prices={"m": Price(input=1000, output=1000)}) as engine:
        list(batch(engine.create(Desk).say, ["a", "b"]))
        assert capsys.readouterr().err == ""
        list(batch(engine.create(Desk).say, ["a", "b"], progress=True))
    last = capsys.readouterr().err.split("\r")[-1]
    assert "2/2" in last
    assert "1 failed, 10 tokens, $0.0100" in last


def test_ctrl_c_stops_a_batch_whose_calls_hang():
    source = """
import signal, sys
from tests.support.services import Desk
from tramai import TramaiEngine, batch
from tramai.providers import OpenAIProvider
signal.signal(signal.SIGINT, signal.default_int_handler)
with TramaiEngine(OpenAIProvider(base_url=sys.argv[1]), model="m") as engine:
    try:
        list(batch(engine.create(Desk).say, map(str, range(10**9)), concurrency=8))
    except KeyboardInterrupt:
        print("stopped")
"""
    with Server(HANG) as server:
        command = [sys.executable, "-W", "default", "-c", source, server.url]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            server.wait_until(lambda: len(server.requests) == 8, timeout=60)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0] == "stopped\n"
    assert len(server.requests) == 8


@pytest.mark.parametrize(
    ("method", "items", "words"),
    [("say", "abc", "not one str"), ("stream", [], "not a stream"), (None, [], "itself")],
)
def test_a_batch_that_cannot_work_says_why(method, items, words):
    desk = TramaiEngine(FakeProvider()).create(Desk)
    with pytest.raises(ConfigurationError, match=words):
        batch(method and getattr(desk, method), items)

"""Which entries a call is served, also by a cache that cannot write."""

import asyncio
import contextlib
import json
import sqlite3
import threading
from pathlib import Path
from typing import Protocol

import pytest

from tests.support.services import Desk
from tramai import (
    Citation,
    ModelResponse,
    Result,
    SqliteResponseCache,
    StructuredOutputError,
    TramaiEngine,
    ai_service,
    operation,
    with_options,
)
from tramai.engine.turn import caching
from tramai.resilience.guarded_cache import GuardedCache
from tramai.testing import FakeProvider

TIMED = json.loads((Path(__file__).parents[1] / "promises/formats/cache_entry.timed.json").read_text())
UNTIMED = {key: value for key, value in TIMED.items() if key != "stored_at"}


class DictCache(dict):
    def put(self, key, value, ttl):
        self[key] = value


@pytest.mark.parametrize(
    ("entry", "ttl", "text"), [(TIMED, 60, "New."), (TIMED, None, "Stored."), (UNTIMED, 60, "Stored.")]
)
def test_a_call_is_not_served_an_entry_older_than_its_own_ttl(entry, ttl, text):
    cache = DictCache()
    with TramaiEngine(FakeProvider(lambda _: "New."), cache=cache) as engine:
        desk = with_options(engine.create(Desk), cacheable=True, cache_ttl=ttl)
        desk.say("Hi")
        [(key, written)] = cache.items()
        assert json.loads(written).keys() == TIMED.keys()
        cache[key] = json.dumps(entry).encode()
        assert desk.say("Hi") == text


async def test_nor_does_it_get_one_from_a_call_in_flight():
    class Old(DictCache):
        async def get(self, key):
            await asyncio.sleep(0)
            return json.dumps(TIMED).encode()

    async with TramaiEngine(FakeProvider(["New."]), cache=Old()) as engine:
        desks = [with_options(engine.create(Desk), cacheable=True, cache_ttl=ttl) for ttl in (None, 60)]
        assert await asyncio.gather(*(desk.ask("Hi") for desk in desks)) == ["Stored.", "New."]


def test_the_order_of_extra_body_makes_no_other_key_and_an_entry_by_the_old_key_hits(monkeypatch):
    bodies = [{"fake": {"user": "u", "top_p": 1}}, {"fake": {"top_p": 1, "user": "u"}}]
    with TramaiEngine(FakeProvider(["Old.", "New."]), cache=DictCache()) as engine:
        one, other = (with_options(engine.create(Desk), cacheable=True, extra_body=body) for body in bodies)
        with monkeypatch.context() as first_release:
            first_release.setattr(caching, "_sorted", lambda data: data)
            one.say("a")
        assert [one.say("a"), one.say("b"), other.say("b")] == ["Old.", "New.", "New."]


def test_sqlite_gives_a_hit_while_a_put_waits_for_another_writer(tmp_path):
    with SqliteResponseCache(tmp_path / "c.db") as cache:
        cache.put("a", b"1", None)
        with contextlib.closing(sqlite3.connect(tmp_path / "c.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            (put := threading.Thread(target=cache.put, args=("b", b"2", None))).start()
            assert [cache.get("a") for _ in range(50)] == [b"1"] * 50 and put.is_alive()
        put.join()
        assert cache.get("b") == b"2"


async def test_a_put_that_hangs_leaves_look_ups_working():
    class Stuck(dict):
        def put(self, key, value, ttl):
            released.wait()

    released, cache = threading.Event(), GuardedCache(Stuck(a=b"1"), lambda: 0.0)
    try:
        for time_left in (0.5, 1000):
            with pytest.raises(TimeoutError):
                await cache.put("b", b"2", None, time_left)
            assert await cache.get("a", 60) == b"1"
    finally:
        released.set()


async def test_look_ups_that_work_do_not_bring_back_a_put_that_hangs():
    class Stuck(dict):
        def put(self, key, value, ttl):
            if is_stuck:
                hung.append(key)
                released.wait()
            self[key] = value

    async def put(time_left=1000):
        with contextlib.suppress(TimeoutError):
            await cache.put("b", b"2", None, time_left)
            return True

    is_stuck, hung, released, time = True, [], threading.Event(), 0.0
    cache = GuardedCache(Stuck(), lambda: time)
    try:
        await put(0.5)
        while (time := time + 2) < 60:
            assert (await put(0.02), await cache.get("a", 60)) == (None, None)
        assert len(hung) <= 7  # the first, and checks at doubling intervals
        is_stuck, time = False, 1000.0
        async with asyncio.timeout(60):
            while not await put():  # noqa: ASYNC110
                await asyncio.sleep(0.002)
    finally:
        released.set()


async def test_a_caller_with_no_time_left_does_not_turn_the_cache_off(monkeypatch):
    cache = GuardedCache(DictCache(a=b"1"), lambda: 0.0)
    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setattr("tramai.concurrency.bounded_threads.MOST_THREADS", 0)  # so that it never begins
        await cache.get("a", 0)
    assert await cache.get("a", 60) == b"1"


async def test_a_shared_or_stored_answer_keeps_its_citations():
    @ai_service
    class Search(Protocol):
        @operation("Find it.", cacheable=True)
        async def find(self) -> Result[str]: ...

    sources = [Citation("https://example.com", "Example", None)]
    search = TramaiEngine(FakeProvider([ModelResponse("Found.", citations=sources)])).create(Search)
    results = [*await asyncio.gather(search.find(), search.find()), await search.find()]
    assert [each.report.citations for each in results] == [sources] * 3


async def test_one_callers_validator_does_not_fail_a_call_with_the_same_prompt():
    @ai_service(cacheable=True, max_repairs=0)
    class Shop(Protocol):
        @operation("Price of {{ order.id }}?", validate=lambda value, order: value <= order["cap"])
        async def capped(self, order: dict) -> int: ...

        @operation("Price of {{ id }}?")
        async def free(self, id: int) -> int: ...

    provider = FakeProvider(lambda _: 5)
    shop, roomy = TramaiEngine(provider, cache=None).create(Shop), {"id": 1, "cap": 9}
    calls = shop.capped({"id": 1, "cap": 1}), shop.capped(roomy), shop.capped(roomy), shop.free(1)
    failed, *others = await asyncio.gather(*calls, return_exceptions=True)
    assert isinstance(failed, StructuredOutputError)
    assert (others, len(provider.requests)) == ([5, 5, 5], 3)

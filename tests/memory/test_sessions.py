"""What every session store does."""

import asyncio
import contextlib
import functools
import sys
import uuid
from types import SimpleNamespace

import pytest

from tests.support.programs import run
from tramai import ConfigurationError, call_options
from tramai.concurrency.threads import call_plugin
from tramai.flow import START, Flow, FlowRunner, StageContext
from tramai_memory import InMemorySessionStore, PostgresSessionStore, RedisSessionStore, SqliteSessionStore
from tramai_memory.testing import _ODD_IDS, _ODD_TEXT

NAMES = (*_ODD_IDS, "version", '"version"', "🙂", "\ud83d\ude42")
CLIENTS = [f"{server} {kind}" for server in ("server", "sentinel", "cluster") for kind in ("plain", "async")]


@pytest.fixture(params=["process", "sqlite", "postgres", "url", *CLIENTS])
async def store(request, tmp_path):
    """Its methods are called as a runner calls them."""
    where, _, kind = request.param.partition(" ")
    async with contextlib.AsyncExitStack() as stack:
        if where == "process":
            store = InMemorySessionStore()
        elif where == "sqlite":
            store = stack.enter_context(contextlib.closing(SqliteSessionStore(tmp_path / "sessions.db")))
        elif where == "postgres":
            store = stack.enter_context(PostgresSessionStore(request.getfixturevalue("postgres_url")))
        else:
            server = request.getfixturevalue(f"redis_{where if kind else 'server'}")
            if kind == "plain":
                client = stack.enter_context(server.client(decode_responses=True))
            elif kind == "async":
                client = await stack.enter_async_context(contextlib.aclosing(server.async_client(protocol=2)))
            store = RedisSessionStore(client if kind else server.url, prefix=uuid.uuid4().hex, ttl=600)
            stack.push_async_callback(store.aclose)
        methods = ("load", "save", "clear")
        yield SimpleNamespace(
            itself=store, **{name: functools.partial(call_plugin, getattr(store, name)) for name in methods}
        )


async def test_a_save_changes_only_the_keys_that_it_names(store):
    assert await store.load("a") == {}
    await store.save("a", {"kept": 1, "changed": 1, "removed": 1}, [])
    await store.save("a", {"changed": None, "new": ""}, ["removed", "unknown"])
    await store.save("a", {}, [])
    assert await store.load("a") == {"kept": 1, "changed": None, "new": ""}
    await store.save("a", {}, ["kept", "changed", "new"])
    assert await store.load("a") == {}


async def test_values_come_back_exactly_and_are_not_shared(store):
    values = [1, 1.0, True, None, 10**30, 0.1, [], {}, {"b": [{}], "a": _ODD_TEXT}, "long " * 100_000]
    await store.save("a", {"values": (given := list(values))}, [])
    given.clear()
    (await store.load("a"))["values"].clear()
    assert repr(await store.load("a")) == repr({"values": values})


async def test_any_text_is_an_id_or_a_key(store):
    everything = {name: n for n, name in enumerate(NAMES)}
    await store.save("all", everything, [])
    for name, n in everything.items():
        await store.save(name, {"n": n}, [])
    for name, n in everything.items():
        assert await store.load(name) == {"n": n}
        await store.clear(name)
    assert await store.load("all") == everything


async def test_a_cleared_session_starts_anew(store):
    await store.clear("a")
    await store.save("a", {"old": 1}, [])
    await store.clear("a")
    await store.save("a", {"new": 1}, [])
    assert await store.load("a") == {"new": 1}


async def test_a_save_with_one_bad_part_saves_nothing(store):
    await store.save("a", {"n": 1}, [])
    bad = [({"x": value}, []) for value in (object(), float("nan"), (1,), {1: 2}, b"")]
    for changed, removed in [*bad, ({1: 1}, []), ({}, "n"), ({}, [None])]:
        with pytest.raises(ConfigurationError, match="must be"):
            await store.save("a", {"n": 2, **changed}, removed)
    assert await store.load("a") == {"n": 1}


async def test_concurrent_saves_are_whole_and_keep_each_others_keys(store):
    async def save(n):
        await store.save("a", {"left": n, str(n): n, "right": n}, [])
        session = await store.load("a")
        assert session["left"] == session["right"]

    await asyncio.gather(*map(save, range(30)))
    assert set(await store.load("a")) == {"left", "right", *map(str, range(30))}


async def test_ten_thousand_keys_are_saved_at_once(store):
    await store.save("a", many := {str(n): n for n in range(10_000)}, [])
    assert await store.load("a") == many


async def test_a_flow_keeps_a_session_for_each_namespace(store):
    flow = Flow("count")

    @flow.stage
    def count(_: None, context: StageContext) -> int:
        context.session["n"] = context.session.get("n", 0) + 1
        return context.session["n"]

    flow.route(START, to=count)
    counts = []
    for namespace in "aab":
        with call_options(namespace=namespace):
            counts.append((await FlowRunner(sessions=store.itself).run(flow, None, session_id="u")).output)
    assert counts == [1, 2, 1]


def test_importing_the_stores_loads_neither_flows_nor_drivers():
    code = "import sys, tramai_memory; print({'tramai.flow', 'redis', 'sqlite3'} & set(sys.modules))"
    assert run(sys.executable, "-c", code).stdout == "set()\n"

"""Writes formats/VERSION/: a sample of each stored format. A file that exists is left as it is."""

import asyncio
import json
import pickle
import shutil
import tempfile
import tomllib
from contextlib import aclosing, closing
from pathlib import Path

from tests.promises import redis_files, samples
from tests.promises.samples import ID, KEY, NAMESPACE, SESSION, TERM, TEXT, TURNS
from tests.support.planning import Model, marks, planner_on
from tests.support.programs import ROOT
from tests.support.redis import Standalone
from tests.support.temporal import Queue, temporal_server
from tramai import ProviderError, SqliteResponseCache, TramaiEngine, call_options
from tramai.flow import Flow, FlowRunner, SqliteRunStore
from tramai.planner import SqlitePlanStore
from tramai.redis import RedisResponseCache
from tramai.testing import FakeProvider, ReplayProvider
from tramai_memory import RedisChatMemory, RedisSessionStore, SqliteChatMemory, SqliteSessionStore


async def sqlite_stores(folder):
    with closing(SqliteChatMemory(folder / "memory.sqlite")) as memory:
        for turn in TURNS:
            memory.append(KEY, turn)
    with closing(SqliteSessionStore(folder / "sessions.sqlite")) as sessions:
        sessions.save(KEY, SESSION | {"gone": 1})
        sessions.save(KEY, {}, ["gone"])
    with SqliteResponseCache(folder / "cache.sqlite") as cache:
        await samples.look_up(FakeProvider([TERM, TEXT]), cache=cache)


async def redis_stores(folder):
    with Standalone() as server:
        async with aclosing(RedisChatMemory(server.url, prefix="memory")) as memory:
            for turn in TURNS:
                await memory.append(KEY, turn)
        async with aclosing(RedisSessionStore(server.url, prefix="sessions")) as sessions:
            await sessions.save(KEY, SESSION)
        async with aclosing(RedisResponseCache(server.url, prefix="cache")) as cache:
            await samples.look_up(FakeProvider([TERM, TEXT]), cache=cache)
        for prefix in ("memory", "sessions", "cache"):
            redis_files.save(server, prefix, folder / f"{prefix}.redis.json")


async def runs(folder):
    (folder / "definition.json").write_text(json.dumps(samples.DEFINITION, indent=2) + "\n")
    flow, provider = samples.review(), FakeProvider([TERM, ["refund", "delay"]])
    with SqliteRunStore(folder / "runs.sqlite") as store:
        # Not "forensic", whose tracebacks name the machine's folders.
        runner = FlowRunner(TramaiEngine(provider), runs=store, recording="replay")
        paused = await runner.run(flow, "tram", run_id="completed", session_id=ID)
        await runner.resume(flow, "completed", answers={paused.requests[0].id: {"ok": True}})
        await runner.run(flow, "tram", run_id="paused", recording="events")
        await runner.run(flow, "fail", run_id="failed")
        await runner.run(flow, "tram", run_id="cancelled", recording="events")
        await runner.cancel("cancelled", reason="Too late.")
        defined = Flow.from_spec(samples.DEFINITION, stages=samples.STAGES)
        await runner.run(defined, {"message": "Late, so pay me back."}, run_id="defined")
        journal = await runner.journal("completed")
    (folder / "journal.json").write_text(journal.to_json() + "\n", encoding="utf-8")


async def plans(folder):
    with SqlitePlanStore(folder / "plans.sqlite") as store:
        planner = planner_on(Model(plan=[samples.PLAN], score=[marks(10)]), store=store)
        for run_id in ("first", "second", "third"):
            await planner.run(samples.TASK, run_id=run_id)
        await planner.rescore("first", 9.4)


async def recording(folder):
    source = FakeProvider([ProviderError("Busy.", status=503), TERM, TEXT])
    await samples.look_up(ReplayProvider(folder / "recording.json", record_from=source))


async def redacted_cache(folder):
    with SqliteResponseCache(folder / "redacted_cache.sqlite") as cache:
        await samples.look_up(FakeProvider([TERM, TEXT]), cache=cache, interceptors=[samples.redactor()])


async def pickles(folder):
    (folder / "values.pickle").write_bytes(pickle.dumps(samples.picklable(), protocol=5))


async def temporal_history(folder):
    """A run with a map and a pause, from its start to its end."""
    flow, engine = samples.review(), TramaiEngine(FakeProvider([TERM]))
    with temporal_server() as address:
        async with Queue(address, identity="sample") as queue:
            runner = await queue.serve(flow, engine=engine)
            paused = await runner.run(flow, "tram", run_id="completed")
            await runner.resume(flow, "completed", answers={paused.requests[0].id: {"ok": True}})
            (listed,) = [each async for each in queue.client.list_workflows()]
            handle = queue.client.get_workflow_handle(listed.id)
            await handle.result()
            history = await handle.fetch_history()
    saved = {"workflow_id": listed.id, "history": history.to_json_dict()}
    (folder / "temporal.json").write_text(json.dumps(saved, separators=(",", ":")) + "\n")


async def write_all(folder):
    with call_options(namespace=NAMESPACE):
        for write in (
            sqlite_stores,
            redis_stores,
            runs,
            plans,
            recording,
            redacted_cache,
            pickles,
            temporal_history,
        ):
            await write(folder)


def main():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    target = Path(__file__).with_name("formats") / version
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(write_all(Path(scratch)))
        target.mkdir(parents=True, exist_ok=True)
        for file in sorted(Path(scratch).iterdir()):
            if file.suffix not in (".json", ".pickle", ".sqlite"):
                raise SystemExit(f"{file.name} was left behind, so a store is still open.")
            if (kept := target / file.name).exists():
                print("Kept", kept.relative_to(ROOT))
            else:
                print("Wrote", shutil.copyfile(file, kept).relative_to(ROOT))


if __name__ == "__main__":
    main()

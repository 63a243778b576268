"""What each release stored still opens, whole. If one of these fails, mend the code and not the sample."""

import json
import pickle
import re
import shutil
import tomllib
from contextlib import AsyncExitStack, closing
from pathlib import Path

import pytest

from tests.promises import redis_files, samples
from tests.promises.samples import ID, KEY, NAMESPACE, SESSION, TERM, TEXT, TURNS
from tests.support.planning import Model, planner_on
from tests.support.programs import ROOT
from tests.support.redis import redis_server  # noqa: F401
from tramai import SqliteResponseCache, TramaiEngine, call_options
from tramai.concurrency.threads import resolved
from tramai.flow import Flow, FlowRunner, Journal, SqliteRunStore
from tramai.planner import Plan, SqlitePlanStore
from tramai.redis import RedisResponseCache
from tramai.testing import FakeProvider, ReplayProvider
from tramai_memory import RedisChatMemory, RedisSessionStore, SqliteChatMemory, SqliteSessionStore

FORMATS = Path(__file__).with_name("formats")
PUBLISHED = "True tram ['TRAM TRAM']"


@pytest.fixture(params=sorted(each.name for each in FORMATS.glob("[0-9]*")))
def folder(request, tmp_path):
    with call_options(namespace=NAMESPACE):
        yield shutil.copytree(FORMATS / request.param, tmp_path / "copy")


@pytest.fixture(params=["sqlite", "redis"])
async def stored(request, folder):
    """Opens a sample with the first class or the second."""

    def open_store(name, in_sqlite, in_redis):
        if request.param == "sqlite":
            return stack.enter_context(closing(in_sqlite(folder / f"{name}.sqlite")))
        server = request.getfixturevalue("redis_server")
        redis_files.restore(server, folder / f"{name}.redis.json")
        store = in_redis(server.url, prefix=name)
        stack.push_async_callback(store.aclose)
        return store

    async with AsyncExitStack() as stack:
        yield open_store


@pytest.fixture
def runner(folder):
    """Its model has no reply, so a step that ran again would fail."""
    with SqliteRunStore(folder / "runs.sqlite") as store:
        yield FlowRunner(TramaiEngine(FakeProvider()), runs=store)


def test_this_version_has_samples():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (FORMATS / version).is_dir(), "Run `scripts/promises formats`, and commit what it writes."


def test_no_sample_names_a_machine(folder):
    for file in folder.iterdir():
        found = re.search(
            rb"/(tmp|home|root|Users|var)/|site-packages|127\.0\.0\.1|localhost", file.read_bytes()
        )
        assert not found, file.name


async def test_a_conversation_is_read_and_goes_on(stored):
    memory = stored("memory", SqliteChatMemory, RedisChatMemory)
    assert list(await TramaiEngine(FakeProvider(), memory=memory).history(ID)) == TURNS[0] + TURNS[1]
    await resolved(memory.append(KEY, TURNS[1]))
    assert await resolved(memory.load(KEY)) == TURNS[0] + TURNS[1] * 2


async def test_a_session_is_read_and_changed(stored):
    sessions = stored("sessions", SqliteSessionStore, RedisSessionStore)
    assert await resolved(sessions.load(KEY)) == SESSION
    await resolved(sessions.save(KEY, {"version": 10}))
    assert await resolved(sessions.load(KEY)) == SESSION | {"version": 10}


async def test_the_same_calls_still_hit_the_cache(stored):
    cache = stored("cache", SqliteResponseCache, RedisResponseCache)
    results = await samples.look_up(FakeProvider(), cache=cache)
    assert [each.value for each in results] == [TERM, TEXT]
    assert all(each.report.cached and each.report.route == "fake:small" for each in results)


async def test_calls_behind_a_redactor_still_hit_the_cache(folder):
    with SqliteResponseCache(folder / "redacted_cache.sqlite") as cache:
        results = await samples.look_up(FakeProvider(), cache=cache, interceptors=[samples.redactor()])
    assert [(each.value, each.report.cached) for each in results] == [(TERM, True), (TEXT, True)]


def test_pickled_errors_and_messages_still_load(folder):
    loaded = pickle.loads((folder / "values.pickle").read_bytes())
    for old, new in zip(loaded, samples.picklable(), strict=True):
        if isinstance(new, Exception):
            assert (type(old), str(old)) == (type(new), str(new))
            assert all(getattr(old, name) == value for name, value in vars(new).items())
        else:
            assert old == new


async def test_every_run_is_listed_and_gives_its_ending(runner):
    statuses = {run.run_id: run.status for run in await runner.list_runs()}
    assert statuses == {each: each for each in ("completed", "paused", "failed", "cancelled")} | {
        "defined": "paused"
    }
    assert {id: (await runner.journal(id)).status for id in statuses} == statuses
    flow = samples.review()
    completed = await runner.run(flow, "tram", run_id="completed", session_id=ID)
    assert (completed.output, completed.notes) == (PUBLISHED, ["TRAM TRAM"])
    assert completed.usage.output_tokens > 0
    failure = (await runner.run(flow, "fail", run_id="failed")).failure
    assert (failure.code, failure.error_type) == ("stage_error", "ValueError")
    assert (await runner.run(flow, "tram", run_id="cancelled")).reason == "Too late."


async def test_a_paused_run_resumes_under_its_fingerprint(runner):
    (request,) = (await runner.run(samples.review(), "tram", run_id="paused")).requests
    assert request.value == "TRAM TRAM"
    result = await runner.resume(samples.review(), "paused", answers={request.id: {"ok": True}})
    assert result.output == PUBLISHED


async def test_a_journal_in_json_has_every_event(folder, runner):
    text = (folder / "journal.json").read_bytes()
    journal = Journal.from_json(text)
    assert journal == await runner.journal("completed")
    for event, written in zip(journal.events, json.loads(text)["events"], strict=True):
        assert {name: getattr(event, name) for name in written} == written
    assert list(journal.outputs.values())[-1] == PUBLISHED
    assert "Define tram." in journal.to_html()


async def test_a_definition_runs_from_its_start(folder):
    flow = Flow.from_spec((folder / "definition.json").read_bytes(), stages=samples.STAGES)
    runner = FlowRunner(TramaiEngine(FakeProvider([[], ["refund", "delay"]])))
    paused = await runner.run(flow, {"message": "Late."})
    assert paused.requests[0].value == ["REFUND", "DELAY"]
    assert (
        await runner.resume(flow, paused.run_id, answers={paused.requests[0].id: False})
    ).output == "REFUSED"


async def test_a_paused_run_resumes_with_the_definition_in_its_journal(runner):
    newer = {"name": "support", "stages": {"only": "upper"}, "routes": [{"from": "START", "to": "only"}]}
    runner.register(Flow.from_spec(newer, stages=samples.STAGES))
    pause = next(each for each in (await runner.journal("defined")).events if each.kind == "step.paused")
    assert (await runner.resume("support", "defined", answers={pause.step_id: True})).output == "REFUND"


async def test_a_plan_keeps_its_scores_and_is_reused(folder):
    with SqlitePlanStore(folder / "plans.sqlite") as store:
        planner = planner_on(Model(), store=store)
        (record,) = await planner.plans(samples.TASK)
        assert (record.plan, record.runs, record.mean_score) == (Plan(**samples.PLAN), 3, 9.8)
        assert (await planner.run(samples.TASK)).origin == "reused"
        assert [each.runs for each in await planner.plans(samples.TASK)] == [4]


async def test_a_recording_replays_its_failure_and_its_replies(folder):
    results = await samples.look_up(ReplayProvider(folder / "recording.json"))
    assert [(each.value, each.report.attempts) for each in results] == [(TERM, 2), (TEXT, 1)]

import asyncio

import pytest
from pydantic import BaseModel

from tests.support.flows import chain, same
from tests.support.services import Person
from tramai import call_options
from tramai.flow import (
    END,
    START,
    Cancelled,
    Completed,
    Failed,
    Flow,
    Paused,
    RunBusyError,
    RunError,
    StageContext,
)
from tramai_memory import InMemorySessionStore


class Decision(BaseModel):
    ok: bool


def signing(ran):
    """Two questions beside a branch that needs none."""
    flow = Flow("signing", input=Person)

    @flow.stage
    def work(person: Person) -> str:
        ran.append(person.name)
        return "worked"

    inner = Flow("inner", input=Person)
    inner.route(START, to=inner.pause("second", input=Person, output=int))
    first = flow.pause("first", input=Person, output=Decision)
    flow.route(START, to=[first, flow.include(inner), work], join=END)
    flow.route(first, when=lambda d: d.ok, to=END, send=lambda _, context: context.received.name)
    return flow


ANA = Person(name="Ana", age=1)


async def test_pauses_are_answered_one_by_one_while_siblings_go_on(start):
    runner = await start(flow := signing(ran := []))
    paused = await runner.run(flow, ANA, run_id="r")
    first, second = paused.requests
    assert (first.value, second.stage, ran) == (ANA, "inner/second", ["Ana"])
    assert await runner.resume(flow, "r") == paused
    assert (await runner.resume(flow, "r", answers={second.id: 5})).requests == [first]
    assert (await runner.resume(flow, "r", answers={first.id: Decision(ok=True)})).output == [
        "Ana",
        5,
        "worked",
    ]
    assert ran == ["Ana"]


async def test_an_invalid_unknown_or_repeated_answer_changes_nothing(start):
    runner = await start(flow := signing([]))
    first, second = (await runner.run(flow, ANA, run_id="r")).requests
    await runner.resume(flow, "r", answers={second.id: 5})
    before = await runner.journal("r")
    for answers in ({first.id: {"ok": "perhaps"}}, {first.id: {"ok": True}, "other": 1}, {second.id: 6}):
        with pytest.raises(RunError):
            await runner.resume(flow, "r", answers=answers)
    assert await runner.journal("r") == before


async def test_a_repeated_run_id_gives_the_recorded_result(start):
    ran = []
    runner = await start(flow := chain(lambda n: ran.append(n), stage={"name": "note"}))
    result = await runner.run(flow, 1, run_id="r")
    assert (await runner.run(flow, 1, run_id="r"), await runner.resume(flow, "r"), ran) == (
        result,
        result,
        [1],
    )


async def test_an_unknown_run_another_input_or_another_flow_is_refused(start):
    runner = await start(flow := chain(same))
    await runner.run(flow, 1, run_id="r")
    for mistake in (
        lambda: runner.resume(flow, "other"),
        lambda: runner.journal("other"),
        lambda: runner.cancel("other"),
        lambda: runner.run(flow, 2, run_id="r"),
        lambda: runner.resume(chain(same, version="2"), "r"),
        lambda: runner.resume(chain(same, output=int), "r"),
    ):
        with pytest.raises(RunError):
            await mistake()


async def test_resuming_a_failed_run_tries_only_the_unhandled_steps_again(start):
    flow, ran, broken = Flow("mend"), [], {"handled", "a", "b"}

    def work(name):
        def stage(_):
            ran.append(name)
            if name in broken:
                raise OSError("Not yet.")
            return name

        return flow.stage(stage, name=name)

    handled, good = work("handled"), work("good")
    flow.route(START, to=handled)
    flow.route(handled, on_error=True, to=good)
    flow.route(good, to=[work("a"), work("b")], join=END)
    runner = await start(flow)
    failed = await runner.run(flow, None, run_id="r")
    assert isinstance(failed, Failed)
    assert await runner.run(flow, None, run_id="r") == failed
    broken.clear()
    assert (await runner.resume(flow, "r")).output == ["a", "b"]
    assert (ran.count("handled"), ran.count("good")) == (1, 1)


async def test_a_running_run_is_busy_and_can_be_cancelled_for_good(start):
    started = asyncio.Event()

    async def waits(_):
        started.set()
        await asyncio.Future()

    runner = await start(flow := chain(waits))
    running = asyncio.create_task(runner.run(flow, 1, run_id="r"))
    await started.wait()
    with pytest.raises(RunBusyError):
        await runner.resume(flow, "r")
    await runner.cancel("r", reason="withdrawn")
    assert await running == await runner.resume(flow, "r") == Cancelled("withdrawn", run_id="r")


async def test_a_paused_run_can_be_cancelled_and_a_completed_one_stays(start):
    runner = await start(flow := signing([]), done := chain(same))
    request = (await runner.run(flow, ANA, run_id="paused")).requests[1]
    await runner.run(done, 1, run_id="done")
    for run_id in ("paused", "done"):
        await runner.cancel(run_id, reason="late")
    assert (await runner.resume(flow, "paused")).reason == "late"
    assert isinstance(await runner.resume(done, "done"), Completed)
    with pytest.raises(RunError):
        await runner.resume(flow, "paused", answers={request.id: 1})


async def test_the_session_is_read_once_and_saved_only_on_completion(start):
    flow, sessions = Flow("later"), InMemorySessionStore()

    def count(_, context: StageContext) -> int:
        context.session["n"] += 1
        return context.session["n"]

    ask = flow.pause("ask")
    flow.route(START, to=flow.stage(count))
    flow.route("count", to=ask)
    flow.route(ask, to=flow.stage(count, name="again"))
    runner = await start(flow, sessions=sessions)
    paused = await runner.run(flow, None, run_id="r", session_id="u", session={"n": 0})
    assert (type(paused), sessions.load("u")) == (Paused, {})
    sessions.save("u", {"n": 100}, [])
    assert (await runner.resume(flow, "r", answers={"ask#1": None})).output == sessions.load("u")["n"] == 2


async def test_namespaces_keep_runs_and_sessions_apart(start):
    def count(_, context: StageContext) -> int:
        context.session["n"] = context.session.get("n", 0) + 1
        return context.session["n"]

    runner, outputs = await start(flow := chain(count)), []
    for namespace, run_id in [("a", "r"), ("b", "r"), ("", "r"), (None, "r"), ("a", "second")]:
        with call_options(namespace=namespace):
            outputs.append((await runner.run(flow, namespace, run_id=run_id, session_id="u")).output)
    assert outputs == [1, 1, 1, 1, 2]
    with pytest.raises(RunError):
        await runner.journal("second")

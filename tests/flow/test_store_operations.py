"""Answering, submitting, recovering, watching, listing and pruning, on each run store."""

import asyncio
import contextlib
import logging
import time

import pytest

from tests.support.crashing import open_runs
from tests.support.flows import chain, hang, same
from tramai import ConfigurationError, call_options
from tramai.flow import END, START, Completed, Flow, FlowRunner, Paused, RunError
from tramai.flow.stores.base import RunKey
from tramai.flow.stores.in_process import InMemoryRunStore
from tramai.service.options import CURRENT


@pytest.fixture(params=["in process", "sqlite", "postgres"])
def open_runner(request, tmp_path):
    """Each runner has its own connections to one store, as if it were in another process."""
    in_process = InMemoryRunStore()
    place = request.getfixturevalue("postgres_url") if request.param == "postgres" else str(tmp_path / "r.db")

    def make(*flows):
        runs = in_process if request.param == "in process" else stack.enter_context(open_runs(place))
        runner = FlowRunner(runs=runs)
        for flow in flows:
            runner.register(flow)
        return runner

    with contextlib.ExitStack() as stack:
        yield make


def asking(*, count=None, timeout=None, version="1"):
    flow = Flow("asking", version=version)
    ask = flow.pause("ask", output=int, timeout=timeout)
    flow.route(START, to=ask, **({"each": lambda _: range(count), "join": END} if count else {}))
    return flow


async def test_answers_sent_at_once_are_all_kept_and_the_first_stands(open_runner):
    flow, runners = asking(count=10), [open_runner() for _ in range(3)]
    requests = (await runners[0].run(flow, 0, run_id="r")).requests
    sent = [(runner, each.id, each.value * 10 + n) for each in requests for n, runner in enumerate(runners)]
    outcomes = await asyncio.gather(
        *(runner.answer(flow, "r", id, value) for runner, id, value in sent), return_exceptions=True
    )
    kept = [value for (_, _, value), error in zip(sent, outcomes, strict=True) if error is None]
    assert all(error is None or "answered already" in str(error) for error in outcomes)
    assert (await runners[1].get(flow, "r")).requests == []
    assert (await runners[2].resume(flow, "r")).output == kept


async def test_a_wrong_answer_is_refused_and_leaves_the_request_open(open_runner):
    flow, runner = asking(count=2), open_runner()
    first, second = (each.id for each in (await runner.run(flow, 0, run_id="r")).requests)
    for run_id, id, value, words in [
        ("r", first, "x", "not valid"),
        ("r", "y", 1, "not open"),
        ("z", first, 1, "no run"),
    ]:
        with pytest.raises(RunError, match=words):
            await runner.answer(flow, run_id, id, value)
    await runner.answer(flow, "r", second, 2)
    with pytest.raises(RunError, match="answered already"):
        await runner.resume(flow, "r", answers={first: 8, second: 9})
    await runner.answer(flow, "r", first, 1)
    assert (await runner.resume(flow, "r")).output == [1, 2]


async def test_an_answer_reaches_an_owner_that_is_busy_with_another_branch(open_runner):
    flow, asked, released = Flow("busy"), asyncio.Queue(), asyncio.Event()

    async def slow(_):
        await released.wait()

    async def after(answer):
        released.set()
        return answer

    flow.route(START, to=[flow.stage(slow), ask := flow.pause("ask")], join=END)
    flow.route(ask, to=flow.stage(after))
    task = asyncio.create_task(open_runner().run(flow, 0, run_id="r", on_event=asked.put))
    while (event := await asked.get()).kind != "step.paused":
        pass
    other = open_runner()
    assert await other.get(flow, "r") is None
    await other.answer(flow, "r", event.step_id, "yes")
    assert (await task).output == [None, "yes"]


async def test_an_answer_that_races_its_timeout_has_one_outcome(open_runner):
    flow, owner, other = asking(timeout=0.15), open_runner(), open_runner()

    async def race(n):
        due = (await owner.run(flow, 0, run_id=f"r{n}")).due

        async def answer():
            await asyncio.sleep(due - time.time() - n / 1000)
            await other.answer(flow, f"r{n}", "ask#1", 1)

        async def time_out():
            await asyncio.sleep(due - time.time() + 0.001)
            return await owner.resume(flow, f"r{n}")

        refusal, result = await asyncio.gather(answer(), time_out(), return_exceptions=True)
        assert isinstance(refusal, RunError) if not isinstance(result, Completed) else refusal is None

    await asyncio.gather(*map(race, range(-2, 20)))


async def test_a_closed_request_takes_no_answer_until_its_owner_lets_go(open_runner):
    flow, owner, other = asking(), open_runner(), open_runner()
    await owner.run(flow, 0, run_id="r")
    async with owner._runs._owning(RunKey(None, "r")) as lease:
        assert await lease.answers(closing=["ask#1"]) == []
        with pytest.raises(RunError, match="not stored"):
            await other.answer(flow, "r", "ask#1", 1)
    await other.answer(flow, "r", "ask#1", 2)
    assert (await owner.resume(flow, "r")).output == 2


async def test_a_request_that_is_asked_again_takes_a_new_answer(open_runner, monkeypatch):
    flow, runner, now = asking(timeout=60), open_runner(), time.time
    await runner.run(flow, 0, run_id="r")
    monkeypatch.setattr(time, "time", lambda: now() + 61)
    with pytest.raises(RunError, match="too late"):
        await runner.answer(flow, "r", "ask#1", 1)
    assert (await runner.resume(flow, "r")).failure.code == "timeout"
    assert isinstance(await runner.resume(flow, "r"), Paused)
    await runner.answer(flow, "r", "ask#1", 2)
    assert (await runner.resume(flow, "r")).output == 2


async def test_recover_takes_up_what_has_work_to_do_in_every_namespace_once(open_runner, monkeypatch):
    async def work(value):
        if value == "hang" and not began.is_set():
            began.set()
            await hang(value)
        return 1 / 0 if value == "fail" else value

    began, working, timed = asyncio.Event(), chain(work), asking(timeout=60)
    runner, now = open_runner(), time.time
    with call_options(namespace="a"):
        await runner.run(timed, 0, run_id="due")
        await runner.submit(working, 1, run_id="submitted")
    monkeypatch.setattr(time, "time", lambda: now() + 61)
    for id in ("answered", "waiting"):
        await runner.run(timed, 0, run_id=id)
    await runner.answer(timed, "answered", "ask#1", 5)
    await runner.run(working, "fail", run_id="failed")
    await runner.submit(chain(same, name="unregistered"), 1)
    task = asyncio.create_task(runner.run(working, "hang", run_id="interrupted"))
    await began.wait()
    assert [run.interrupted for run in await runner.list_runs(flow=working, status="running")] == [False]
    task.cancel()
    await asyncio.wait([task])
    assert [run.interrupted for run in await runner.list_runs(flow=working, status="running")] == [True]
    found = await asyncio.gather(*(open_runner(working, timed).recover() for _ in range(3)))
    assert sorted((each.run_id, each.namespace, type(each).__name__) for some in found for each in some) == [
        ("answered", None, "Completed"),
        ("due", "a", "Failed"),
        ("interrupted", None, "Completed"),
        ("submitted", "a", "Completed"),
    ]
    assert await open_runner(working, timed).recover() == []


async def test_a_recovered_run_has_its_own_options_and_none_of_the_callers(open_runner):
    async def look(_):
        options = CURRENT.get()
        return [{name: value for name, value in options.values.items() if value}, dict(options.metadata)]

    runner = open_runner(flow := chain(look))
    with call_options(namespace="a", metadata={"never": "stored"}):
        await runner.submit(flow, 0, metadata={"user": "ann"})
    with call_options(namespace="b", temperature=1, metadata={"of": "the caller"}):
        [result] = await runner.recover(lambda run: {"instructions": run.metadata["user"] + run.namespace})
    assert result.output == [{"instructions": "anna", "namespace": "a"}, {"user": "ann"}]


async def test_slow_runs_delay_no_other(open_runner):
    count, arrived, all_here = 70, [], asyncio.Event()

    async def meet(value):
        arrived.append(value)
        if len(arrived) == count:
            all_here.set()
        await all_here.wait()

    runner = open_runner(flow := chain(meet))
    await asyncio.gather(*(runner.submit(flow, n) for n in range(count)))
    assert len(await runner.recover()) == count


async def test_no_more_runs_are_taken_while_the_store_is_slow():
    runner, taken = FlowRunner(), []
    runner._runs._lag = lambda: 1.0

    async def wait(value):
        taken.append(value)
        await hang(value)

    runner.register(flow := chain(wait))
    for n in range(40):
        await runner.submit(flow, n)
    task = asyncio.create_task(runner.recover())
    await asyncio.sleep(0.3)
    assert len(taken) <= 32
    runner._runs._lag = lambda: 0.0
    while len(taken) < 40:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task])


async def test_a_run_of_a_changed_flow_is_passed_over_with_a_warning_unless_it_may_migrate(
    open_runner, caplog
):
    runner = open_runner(new := asking(version="2"))
    await runner.run(asking(), 0, run_id="r")
    await runner.answer(new, "r", "ask#1", 1)
    with caplog.at_level(logging.WARNING, "tramai"):
        assert await runner.recover() == []
    assert "tramai.run_not_recovered" in caplog.text
    assert [each.output for each in await runner.recover(migrate=True)] == [1]


async def test_submit_runs_nothing_and_can_be_repeated(open_runner):
    flow, runners = chain(same, input=int), [open_runner(), open_runner()]
    assert await asyncio.gather(*(each.submit(flow, 1, run_id="r") for each in runners * 2)) == ["r"] * 4
    runner = runners[0]
    assert [event.kind for event in (await runner.journal("r")).events] == ["run.started"]
    assert await runner.get(flow, "r") is None
    for input, words in [(2, "another input"), ("x", "not valid")]:
        with pytest.raises(RunError, match=words):
            await runner.submit(flow, input, run_id="r")
    with pytest.raises(ConfigurationError, match="off"):
        await runner.submit(flow, 1, recording="off")
    assert await runner.resume(flow, "r") == await runner.get(flow, "r")


async def test_watch_follows_a_run_past_an_earlier_pause_to_its_end(open_runner):
    flow, go, shown = asking(), asyncio.Event(), []

    async def last(value):
        await go.wait()
        return "long " * 100

    flow.route("ask", to=flow.stage(last))
    runner, other = open_runner(), open_runner()
    await runner.run(flow, 0, run_id="r", on_event=shown.append)
    assert [event async for event in other.watch("r")] == shown
    seen = []
    async for event in other.watch("r", after=1):
        seen.append(event)
        if event.kind == "run.paused":
            task = asyncio.create_task(runner.resume(flow, "r", answers={"ask#1": 1}, on_event=shown.append))
            while await other.get(flow, "r") is not None:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        elif event.kind == "step.answered":
            go.set()
    await task
    assert seen == shown[1:] == (await other.journal("r")).events[1:]
    numbers = [("r", n) for n in range(2, len(shown) + 1)]
    assert [(e.run_id, e.sequence) for e in seen] == [(e.run_id, e.sequence) for e in shown[1:]] == numbers
    with pytest.raises(RunError, match="no run"):
        await anext(other.watch("unknown"))


async def test_runs_are_filtered_and_paged(open_runner):
    runner = open_runner()
    with call_options(namespace="a"):
        for n in range(7):
            last = await runner.run(
                asking(timeout=60) if n % 2 == 0 else chain(same), 0, run_id=f"r{n}", metadata={"n": n}
            )

        async def ids(**filters):
            return [run.run_id for run in await runner.list_runs(**filters)]

        assert await ids(status="paused", limit=2) == ["r6", "r4"]
        assert await ids(status="paused", before="r4") == ["r2", "r0"]
        assert await ids(flow="chain", before="r4") == ["r3", "r1"]
        [run] = await runner.list_runs(limit=1)
    assert (run.namespace, run.metadata, run.due, run.interrupted) == ("a", {"n": 6}, last.due, False)
    with pytest.raises(ConfigurationError, match="paused"):
        await ids(status="pause")
    with pytest.raises(RunError, match="no run"):
        await ids(before="r4")


async def test_prune_deletes_only_the_namespaces_old_ended_runs_and_frees_their_ids(open_runner, monkeypatch):
    runner, now = open_runner(), time.time
    with call_options(namespace="other"):
        await runner.run(chain(same), 1, run_id="kept")
    await runner.run(chain(same, input=int, output=str), 1, run_id="failed")
    for id in ("completed", "cancelled", "paused"):
        await runner.run(asking(), 0, run_id=id)
    await runner.answer(asking(), "completed", "ask#1", 1)
    await runner.resume(asking(), "completed")
    await runner.cancel("cancelled")
    monkeypatch.setattr(time, "time", lambda: now() + 100)
    await runner.run(chain(same), 1, run_id="recent")
    assert await runner.prune(older_than=50) == 2
    assert [run.run_id for run in await runner.list_runs()] == ["recent", "paused", "failed"]
    assert len((await runner.run(asking(), 9, run_id="completed")).requests) == 1
    with call_options(namespace="other"):
        assert await runner.prune(older_than=0) == 1

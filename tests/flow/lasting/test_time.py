"""Pause timeouts, sleeps and deadlines. Runs in this process are told the time; Temporal has its own."""

import asyncio
import time

import pytest
from pydantic import BaseModel

from tests.support.flows import failure_of, hang, same
from tramai import ConfigurationError
from tramai.cli import report
from tramai.flow import END, START, Cancelled, Flow, FlowRunner, Paused, RunError
from tramai.flow.execute.execution import Execution

DAY = 86_400


@pytest.fixture
def later(monkeypatch):
    """`later(seconds)` moves the scheduler's clock on."""
    ahead = []
    monkeypatch.setattr(Execution, "now", lambda _: time.time() + sum(ahead))
    return ahead.append


def asking(timeout, *, handled=True, **options):
    flow = Flow("ask", **options)
    flow.route(START, to=flow.pause("ask", timeout=timeout))
    if handled:
        flow.route("ask", on_error="timeout", to=END, send=lambda failure: failure.code)
    return flow


async def test_a_pause_times_out_at_its_recorded_time_whatever_a_deploy_says(later):
    runner = FlowRunner()
    paused = await runner.run(asking(DAY), 1, run_id="r")
    assert paused.due == pytest.approx(time.time() + DAY, abs=60)
    later(DAY - 100)
    assert await runner.resume(asking(9 * DAY), "r") == paused
    later(100)
    with pytest.raises(RunError, match="too late"):
        await runner.resume(asking(DAY), "r", answers={"ask#1": "yes"})
    assert (await runner.run(asking(9 * DAY), 1, run_id="r")).output == "timeout"


async def test_with_no_route_for_its_timeout_a_resume_asks_again(later):
    flow, runner = asking(DAY, handled=False), FlowRunner()
    first = await runner.run(flow, 1, run_id="r")
    later(DAY)
    assert failure_of(await runner.resume(flow, "r")) == ("timeout", "ask#1")
    again = await runner.resume(flow, "r")
    assert again.requests == first.requests
    assert again.due >= first.due + DAY
    assert (await runner.resume(flow, "r", answers={"ask#1": "yes"})).output == "yes"


async def test_a_stored_answer_wins_however_late_it_is_taken_up(later):
    flow, runner = asking(DAY), FlowRunner()
    await runner.run(flow, 1, run_id="r")
    await runner.answer(flow, "r", "ask#1", "yes")
    with pytest.raises(RunError, match="answered already"):
        await runner.resume(flow, "r", answers={"ask#1": "no"})
    later(9 * DAY)
    assert (await runner.resume(flow, "r")).output == "yes"


class Reminder(BaseModel):
    text: str


async def test_a_sleep_holds_no_process_and_passes_its_typed_input_on(later):
    flow, runner = Flow("remind", input=Reminder), FlowRunner()
    flow.route(START, to=flow.sleep("nap", seconds=0))
    flow.route("nap", to=flow.sleep("wait", seconds=DAY))
    flow.route("wait", to=END, send=lambda reminder: reminder.text)
    paused = await runner.run(flow, Reminder(text="Pay."), run_id="r")
    assert (paused.requests, paused.due) == ([], pytest.approx(time.time() + DAY, abs=60))
    later(DAY)
    assert (await runner.resume(flow, "r")).output == "Pay."
    assert "wait" in flow.to_mermaid()
    assert "wait" in (await runner.journal("r")).to_html()


async def test_a_deadline_counts_pauses(later):
    flow, runner = asking(None, handled=False, deadline=DAY), FlowRunner()
    assert (await runner.run(flow, 1, run_id="r")).due == pytest.approx(time.time() + DAY, abs=60)
    later(DAY)
    with pytest.raises(RunError, match="deadline has passed"):
        await runner.resume(flow, "r", answers={"ask#1": "yes"})
    assert await runner.resume(flow, "r") == Cancelled("deadline", run_id="r")


async def test_a_deadline_stops_a_running_stage(serve):
    flow = Flow("slow", deadline=0.3)
    flow.route(START, to=flow.stage(hang))
    assert await (await serve(flow)).run(flow, 1, run_id="r") == Cancelled("deadline", run_id="r")


@pytest.mark.parametrize("wait", ["answer", "timeout", "sleep"])
async def test_a_branch_goes_on_while_another_is_busy(serve, wait):
    inner, flow, went_on = Flow("inner"), Flow("outer"), asyncio.Event()

    @inner.stage
    async def go_on(_) -> str:
        went_on.set()
        return "went on"

    @flow.stage
    async def busy(_) -> str:
        await went_on.wait()
        return "done"

    step = (
        inner.sleep("wait", seconds=0.1)
        if wait == "sleep"
        else inner.pause("wait", timeout=0.1 if wait == "timeout" else None)
    )
    inner.route(START, to=[step, inner.stage(same)], join=END)
    inner.route(step, to=go_on, on_error=wait == "timeout")
    flow.route(START, to=[flow.include(inner), busy], join=END)
    runner = await serve(flow)

    async def answer(event):
        if event.kind == "step.paused" and wait == "answer":
            await runner.answer(flow, "r", event.step_id, "yes")
            answered.append(event.step_id)

    answered = []
    assert (await runner.run(flow, 1, run_id="r", on_event=answer)).output == [["went on", 1], "done"]
    assert len(answered) == (wait == "answer")
    kinds = [event.kind for event in (await runner.journal("r")).events]
    assert "run.paused" not in kinds


async def test_a_branch_that_wakes_keeps_to_its_forks_limit():
    flow, running, most = Flow("limited"), [], []

    @flow.stage
    async def work(item: int) -> int:
        running.append(item)
        most.append(len(running))
        await asyncio.sleep(0.05)
        return running.pop(running.index(item))

    flow.route(START, each=range, to=flow.sleep("nap", seconds=0), join=END, limit=2)
    flow.route("nap", to=work)
    assert (await FlowRunner().run(flow, 6)).output == [*range(6)]
    assert max(most) == 2


async def test_on_temporal_a_paused_run_wakes_by_itself(queue):
    flow = asking(0.2)
    runner = await queue.serve(flow, max_cached_workflows=0)
    paused = await runner.run(flow, 1, run_id="r")
    assert isinstance(paused, Paused)
    await asyncio.sleep(max(paused.due - time.time(), 0))
    with pytest.raises(RunError, match=r"too late|timed out"):
        await runner.answer(flow, "r", "ask#1", "yes")
    assert (await runner.resume(flow, "r")).output == "timeout"


def test_wrong_times_are_named():
    inner, flow = Flow("inner", deadline=5), Flow("outer", deadline=-1)
    inner.route(START, to=END)
    steps = [flow.include(inner), flow.pause("ask", timeout="1d"), flow.sleep("nap", seconds=None)]
    flow.route(START, to=steps, join=END)
    with pytest.raises(ConfigurationError) as mistakes:
        flow.check()
    for words in ("deadline must", "included flow cannot", "ask: timeout must", "nap: seconds must"):
        assert words in str(mistakes.value)


async def test_a_timeout_that_never_comes_can_be_shown_and_answered(serve):
    runner = await serve(flow := asking(1e15))
    await runner.run(flow, 1, run_id="r")
    journal = await runner.journal("r")
    assert "9999-12-31" in journal.to_html()
    assert report.outcome(journal)["due"].startswith("9999-12-31")
    assert (await runner.resume(flow, "r", answers={"ask#1": 2})).output == 2

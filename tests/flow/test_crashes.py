"""A crash leaves the start of a journal. These tests resume from every such start."""

import asyncio
import os
import random
from collections import Counter

import pytest

from tests.support.random_flows import committed, random_flow, run_to_the_end
from tramai.flow import END, START, Completed, Failed, Flow, FlowRunner
from tramai.flow.stores.base import RunKey
from tramai.flow.stores.in_process import InMemoryRunStore
from tramai_memory import InMemorySessionStore

SEEDS = range(int(os.environ.get("TRAMAI_CRASH_SEEDS", 24)))
MOST_CUTS = 12
REPEATABLE = ("step.started", "step.stopped")


async def runner_after(events, sessions=None):
    runs = InMemoryRunStore()
    lease = await runs._take(RunKey(None, "r"), create=True)
    for event in events:
        lease.add(event)
    await lease.release()
    return FlowRunner(runs=runs, sessions=sessions)


async def go_on_from(events, flow, sessions=None):
    """What a user sees at the end, and the whole journal."""
    sessions = sessions or InMemorySessionStore()
    runner = await runner_after(events, sessions)
    result = await run_to_the_end(runner, flow)
    assert isinstance(result, Completed), result
    return (result.output, result.notes, sessions._sessions), (await runner.journal("r")).events


def cuts(events, dice):
    return dice.sample(range(1, len(events)), min(len(events) - 1, MOST_CUTS))


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_run_cut_anywhere_and_cut_again_ends_like_an_unbroken_one(seed):
    ran, dice = [], random.Random(seed)
    flow = random_flow(seed, ran.append)
    expected, whole = await go_on_from([], flow)
    for cut in cuts(whole, dice):
        events = whole
        for _ in range(2):
            kept = events[:cut]
            ran.clear()
            outcome, events = await go_on_from(kept, flow)
            assert outcome == expected
            assert not committed(kept) & set(ran)
            once = Counter((e.kind, e.step_id) for e in events if e.step_id and e.kind not in REPEATABLE)
            assert max(once.values()) == 1
            cut = dice.randrange(cut, len(events))


@pytest.mark.parametrize("seed", SEEDS[::4])
async def test_a_crash_just_after_the_session_was_saved_changes_nothing(seed):
    ran, sessions = [], InMemorySessionStore()
    flow = random_flow(seed, ran.append)
    expected, whole = await go_on_from([], flow)
    await go_on_from([], flow, sessions)
    ran.clear()
    assert (await go_on_from(whole[:-1], flow, sessions))[0] == expected
    assert not ran


@pytest.mark.parametrize("seed", SEEDS[::2])
async def test_a_stage_that_forbids_reruns_runs_again_only_by_force(seed):
    ran = []
    flow = random_flow(seed, ran.append, rerun=False)
    (output, notes, _), whole = await go_on_from([], flow)
    for cut in cuts(whole, random.Random(seed)):
        kept = whole[:cut]
        begun = {event.step_id for event in kept if event.kind == "step.started"}
        runner = await runner_after(kept)
        ran.clear()
        for _ in range(2):
            result = await run_to_the_end(runner, flow)
            assert not begun & set(ran)
        while isinstance(result, Failed):
            assert result.failure.code == "outcome_unknown"
            assert result.failure.step_id in (begun - committed(kept)) | stopped(await runner.journal("r"))
            await runner.resume(flow, "r", force=True)
            result = await run_to_the_end(runner, flow)
        assert (result.output, result.notes) == (output, notes)
        assert not committed(kept) & set(ran)


def stopped(journal):
    return {event.step_id for event in journal.events if event.kind == "step.stopped"}


async def test_the_random_flows_reach_every_feature():
    kinds, handled, depths = set(), set(), set()
    for seed in SEEDS:
        _, events = await go_on_from([], random_flow(seed, lambda step: None))
        kinds |= {event.kind for event in events}
        handled |= {event.data.get("handles") for event in events}
        depths |= {event.stage.count("/") for event in events if event.stage}
    assert {"step.answered", "step.failed", "step.stopped"} <= kinds
    assert {"stage_error", "no_route", "session_conflict"} <= handled
    assert {0, 1, 2} <= depths


async def test_a_failure_on_its_way_to_an_outer_handler_stands_when_another_branch_fails_the_run():
    ran, slow_began, winding_down = [], asyncio.Event(), asyncio.Event()
    inner, flow = Flow("inner"), Flow("outer")

    @inner.stage
    async def fails(_):
        await slow_began.wait()
        ran.append("fails")
        raise ValueError("To be handled outside.")

    @inner.stage
    async def slow(_):
        slow_began.set()
        try:
            await asyncio.Future()
        finally:
            winding_down.set()
            for _ in range(50):
                await asyncio.sleep(0)

    @flow.stage
    async def other(_):
        await winding_down.wait()
        ran.append("other")
        if ran.count("other") == 1:
            raise ValueError("Unhandled.")

    inner.route(START, to=[fails, slow], join=END)
    flow.route(START, to=[flow.include(inner), other], join=END)
    flow.route("inner", on_error=True, to=END, send=lambda _: "handled")
    runner = FlowRunner()
    assert (await runner.run(flow, 1, run_id="r")).failure.step_id.endswith("other#1")
    assert ((await runner.resume(flow, "r")).output, ran) == (["handled", None], ["fails", "other", "other"])

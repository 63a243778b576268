"""Stages that misbehave, or that are declared in unusual ways."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import sys
import time

import pytest
from pydantic import BaseModel

from tests.support.flows import chain, failure_of, same
from tramai import ConfigurationError
from tramai.flow import END, START, Cancelled, Flow, FlowRunner, Reject, RunError, StageContext


def run(flow, input=0):
    return FlowRunner().run(flow, input)


def exits(code):
    sys.exit(code)


async def exits_on_the_loop(code):
    sys.exit(code)


@pytest.mark.parametrize("timeout", [None, 30])
@pytest.mark.parametrize("stage", [exits, exits_on_the_loop])
async def test_an_exit_fails_only_its_step(stage, timeout):
    failure = (await run(chain(stage, timeout=timeout), 3)).failure
    assert (failure.code, failure.error_type) == ("stage_error", "SystemExit")
    assert "sys.exit(3)" in failure.message


@pytest.mark.parametrize(("error", "code"), [(ValueError, "stage_error"), (Reject, "rejected")])
async def test_a_failure_in_a_task_group_is_the_failure_of_the_step(error, code):
    async def fail():
        raise error("Too short.")

    async def grouped(_):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    failure = (await run(chain(grouped))).failure
    assert failure.code == code and "Too short." in failure.message


async def test_a_failure_lets_the_branches_of_a_nested_fork_clean_up():
    flow, begun, cleaned = Flow("nested"), asyncio.Barrier(3), []

    @flow.stage
    async def leaf(turns):
        try:
            await begun.wait()
            await asyncio.Event().wait()
        finally:
            for _ in range(turns):
                await asyncio.sleep(0)
            cleaned.append(turns)

    @flow.stage
    async def fail(_):
        await begun.wait()
        raise ValueError

    flow.route(START, to=[flow.stage(same), fail], join=END)
    flow.route("same", to=leaf, each=list, join=END)
    assert failure_of(await run(flow, [0, 50])) == ("stage_error", "START#1/1/fail#1")
    assert cleaned == [0, 50]


@pytest.mark.parametrize("raises", [False, True])
async def test_a_stage_cannot_turn_a_cancel_into_another_ending(raises):
    runner, begun, later = FlowRunner(), asyncio.Event(), []

    async def stubborn(_):
        begun.set()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        if raises:
            raise OSError

    running = asyncio.create_task(runner.run(chain(stubborn, later.append), 0, run_id="r"))
    await begun.wait()
    await runner.cancel("r")
    assert isinstance(await running, Cancelled) and not later


async def test_a_stage_that_blocks_the_loop_past_its_timeout_has_timed_out():
    async def blocks(_):
        time.sleep(0.02)  # noqa: ASYNC251

    assert failure_of(await run(chain(blocks, timeout=0.01))) == ("timeout", "blocks#1")


async def test_local_types_are_found_behind_partials_wrappers_and_objects():
    class Box(BaseModel):
        size: int

    class Grow:
        def __call__(self, box: Box) -> Box:
            return Box(size=box.size + 1)

    def add(box: Box, more: int) -> Box:
        return Box(size=box.size + more)

    wrapped = functools.wraps(add)(lambda *args, **kwargs: add(*args, **kwargs))
    for stage in (Grow(), functools.partial(add, more=1), functools.partial(wrapped, more=1)):
        flow = Flow("grow")
        flow.route(START, to=flow.stage(stage, name="grow"))
        assert (await run(flow, {"size": 1})).output == {"size": 2}


async def test_an_optional_context_is_filled_in():
    def step(_, context: StageContext | None = None):
        return context.step_id

    assert (await run(chain(step))).output == "step#1"


@pytest.mark.parametrize(("input", "on_error"), [("loop", "max_steps"), ("loop", True), ("lost", True)])
async def test_any_failure_inside_a_sub_flow_can_be_handled_outside(input, on_error):
    inner, outer = chain(same, name="inner", max_steps=2), Flow("outer")
    inner.route("same", when=lambda word: word == "loop", to="same")
    inner.route("same", when=lambda word: word == "end", to=END)
    outer.route(START, to=outer.include(inner))
    outer.route("inner", on_error=on_error, to=END, send=lambda failure: failure.code)
    assert (await run(outer, input)).output == {"loop": "max_steps", "lost": "no_route"}[input]


async def test_misplaced_arguments_are_named():
    with pytest.raises(ConfigurationError, match="must be a TramaiEngine"):
        FlowRunner("local")
    for answers in (True, False, [True], {1: True}):
        with pytest.raises(RunError, match=r"answers=\{request.id"):
            await FlowRunner().resume(chain(same), "r", answers=answers)

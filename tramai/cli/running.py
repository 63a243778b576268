"""The subcommands that run stages: run, resume and answer."""

import asyncio
import functools
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

from tramai.cli import report
from tramai.cli.arguments import next_command
from tramai.cli.loading import Named, is_file, parse_value
from tramai.cli.report import Exit, say
from tramai.cli.stores import open_runs, open_sessions
from tramai.core.errors import ConfigurationError, StoreError
from tramai.engine.engine import TramaiEngine
from tramai.flow import (
    Event,
    Failed,
    Flow,
    FlowRunner,
    Journal,
    RunBusyError,
    RunError,
    RunResult,
    deploys,
    lifecycle,
)
from tramai.flow.schedule.history import History, request_id


async def run(arguments: Namespace, named: Named, stack: AsyncExitStack) -> tuple[Exit, str]:
    flow = named.flow
    assert flow is not None and named.text is not None
    input = parse_value(named.text, flow._graph().input, "input", is_text=arguments.text)
    arguments.run_id = lifecycle.new_run_id(arguments.run_id)
    has_session, is_recorded = arguments.session_id is not None, arguments.recording != "off"
    if has_session:
        lifecycle.checked_id("session_id", arguments.session_id)
    elif arguments.sessions is not None:
        raise ConfigurationError("--sessions needs --session-id, which says whose session it is.")
    if is_file(arguments.flow):
        arguments.flow = None  # later commands take it from the journal
    runner = FlowRunner(
        await stack.enter_async_context(named.engine or TramaiEngine(model=arguments.model)),
        runs=open_runs(arguments, stack, create=True) if is_recorded else None,
        sessions=open_sessions(arguments, stack) if has_session else None,
        recording=arguments.recording,
    )
    start = functools.partial(
        runner.run, flow, input, run_id=arguments.run_id, session_id=arguments.session_id
    )
    return await _follow(start, runner if is_recorded else None, arguments)


async def resume(arguments: Namespace, named: Named, stack: AsyncExitStack) -> tuple[Exit, str]:
    runs = open_runs(arguments, stack)
    records = await runs._read(lifecycle.run_key(arguments.run_id))
    history = History(records.events)
    flow = named.flow or _recorded_flow(history, named)
    check = deploys.check_could_go_on if arguments.migrate else deploys.check_same_flow
    check(flow._graph(), arguments.run_id, history)
    answers = {} if named.text is None else _answers(flow, history, records.answers, named.text, arguments)
    outputs = dict(_output(flow, history, each) for each in getattr(arguments, "output", None) or ())
    runner = FlowRunner(
        await stack.enter_async_context(named.engine or TramaiEngine(model=arguments.model)),
        sessions=None if history.opening.data["session_id"] is None else open_sessions(arguments, stack),
        runs=runs,
    )
    asked: dict[str, Any] = {
        "answers": answers,
        "outputs": outputs,
        "force": getattr(arguments, "force", False),
    }
    go_on = functools.partial(runner.resume, flow, arguments.run_id, migrate=arguments.migrate, **asked)
    try:
        return await _follow(go_on, runner, arguments)
    except RunBusyError:
        for id, answer in answers.items():
            await runner.answer(flow, arguments.run_id, id, answer)
            say(f"The answer is stored. The run {arguments.run_id!r} is being run elsewhere.")
            return Exit.BUSY, ""
        raise


def _recorded_flow(history: History, named: Named) -> Flow[Any, Any]:
    began = history.opening.data
    if began["spec"] is None:  # a journal never chooses the code that is imported
        raise ConfigurationError(f"The flow {began['flow']!r} is Python code. Add --flow MODULE:NAME.")
    return Flow.from_spec(began["spec"], stages=named.stages)


def _answers(
    flow: Flow[Any, Any], history: History, stored: list[Event], text: str, arguments: Namespace
) -> dict[str, Any]:
    answered = set(map(request_id, stored))
    waiting = {
        id: each for id, each in history.requests.items() if id not in answered and not history.is_over
    }
    if arguments.request in answered:
        raise RunError(f"The request {arguments.request!r} was answered already.")
    if not waiting:
        advice = " If it was interrupted, use tramai resume first." if history.status == "running" else ""
        raise RunError(
            f"The run {arguments.run_id!r} has no open request. Its status is {history.status}.{advice}"
        )
    id = next(iter(waiting)) if arguments.request is None and len(waiting) == 1 else arguments.request
    if id not in waiting:
        raise RunError(f"Choose an open request with --request: {', '.join(waiting)}.")
    codec = deploys.answer_codec(flow._graph(), waiting[id])
    return {id: parse_value(text, codec, "answer", is_text=arguments.text)}


def _output(flow: Flow[Any, Any], history: History, given: str) -> tuple[str, Any]:
    step, has_value, text = given.partition("=")
    if not has_value or step not in history.stages:
        raise RunError(
            f"--output takes STEP=VALUE, and the run has no step {step!r:.80} with a value. "
            "`tramai show` gives the step_id of its failure."
        )
    codec = flow._graph().locate(history.stages[step])[1].output
    return step, parse_value(text, codec, "output", is_text=False)


async def _follow(
    start: Callable[..., Awaitable[RunResult[Any]]], recorder: FlowRunner | None, arguments: Namespace
) -> tuple[Exit, str]:
    """Show a run's progress, and say how it ended and how to go on. `recorder` has its journal, if any."""
    run_id, unrecorded = arguments.run_id, []
    began = False

    def on_event(event: Event) -> None:
        nonlocal began
        if not began:
            say(f"Running {run_id}")
        began = True
        if recorder is None:
            unrecorded.append(event)
        report.show_progress(event)

    def advise(state: str, command: str, *flags: str) -> None:
        if recorder is None:
            say(f"{state} It cannot go on, as --recording is off.")
        else:
            values = [run_id, "VALUE"] if command == "answer" else [run_id]
            say(f"{state} To go on: {next_command(arguments, command, values, [*flags])}")

    try:
        result = await start(on_event=on_event)
    except (asyncio.CancelledError, StoreError):
        if began:
            advise("The run was interrupted.", "resume")
        raise
    if (
        isinstance(result, Failed)
        and result.failure.code == "invalid_input"
        and result.failure.step_id == "START#1"
        and not began
    ):
        raise ConfigurationError(result.failure.message)
    journal = await recorder.journal(run_id) if recorder else Journal(run_id, unrecorded)
    outcome = report.outcome(journal)
    status = outcome["status"]
    if status == "paused" and outcome["requests"]:
        # Always by its id, or the same command would answer the next pause too.
        advise("The run is paused.", "answer", "--request", outcome["requests"][0]["id"])
    elif status == "paused":
        advise(f"The run sleeps until {report.timestamp(History(journal.events).due or 0)}.", "resume")
    elif status == "failed":
        force = ["--force"] if "force=True" in outcome["failure"]["message"] else []
        advise(f"The run failed ({outcome['failure']['code']}).", "resume", *force)
    # It is "running" if another process has resumed it already.
    return Exit.BUSY if status == "running" else Exit[status.upper()], report.as_text(outcome)

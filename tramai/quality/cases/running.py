"""Calls a method on many cases."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tramai.batches.progress import Progress, is_wanted
from tramai.core.errors import (
    ConfigurationError,
    ProviderError,
    RefusalError,
    StructuredOutputError,
    ToolLoopError,
    TruncatedOutputError,
    UnsureError,
)
from tramai.core.results import CallReport
from tramai.engine import steps
from tramai.engine.call import Call
from tramai.engine.service_method import ServiceMethod
from tramai.engine.turn.trimming import is_too_long
from tramai.quality.cases.checking import CheckedCase
from tramai.service.options import TRIAL
from tramai.tools.definition import SideEffect

Purpose = Literal["evaluate", "tune"]

# The model's own failures, which score 0. Any other error says nothing about the method, and is raised.
_BAD_REPLIES = (StructuredOutputError, TruncatedOutputError, RefusalError, ToolLoopError, UnsureError)


class Called(NamedTuple):
    value: Any
    error: Exception | None
    report: CallReport


def run_cases(
    method: ServiceMethod, cases: Sequence[CheckedCase], *, purpose: Purpose, concurrency: int
) -> list[Called]:
    """Call `method` on each of `cases`, with no chat memory. It blocks, and keeps their order."""
    method.runtime.check_open()
    method = method.with_options({"conversation_id": None, "metadata": {TRIAL: purpose}})
    # More would only wait for a provider, such as the local model, and use up their deadlines there.
    providers = [route.host.provider for route in method.binding.routes]
    concurrency = min(concurrency, sum(getattr(each, "max_concurrency", concurrency) for each in providers))
    progress = Progress(len(cases)) if is_wanted(None) else None
    try:
        if progress is not None:
            method = method.with_options({"observers": [progress]})
        return method.runtime.thread.run(_run(method, cases, purpose, concurrency, progress))
    finally:
        if progress is not None:
            progress.close()


async def _run(
    method: ServiceMethod,
    cases: Sequence[CheckedCase],
    purpose: Purpose,
    concurrency: int,
    progress: Progress | None,
) -> list[Called]:
    await _refuse_side_effects(method, purpose)
    waiting, done, failures = enumerate(cases), dict[int, Called](), list[tuple[Exception, str]]()

    async def work() -> None:
        for index, each in waiting:
            if failures:  # calls in flight still end, so that a cache keeps what was paid for
                return
            try:
                done[index] = await _call(method, each.arguments, purpose)
            except Exception as error:
                failures.append((error, each.place))
                return
            if progress is not None:
                progress.advance(failed=done[index].error is not None)
            await asyncio.sleep(0)  # cache hits never wait, and Ctrl-C must get its turn

    async with asyncio.TaskGroup() as workers:
        for _ in range(min(concurrency, len(cases))):
            workers.create_task(work())
    if failures:
        first, place = failures[0]
        first.add_note(
            f"{purpose} stopped after {len(done)} of {len(cases)} calls. This one was for {place}."
        )
        raise first
    return [done[index] for index in range(len(cases))]


def begin_case(method: ServiceMethod, arguments: Mapping[str, Any]) -> Call:
    conversation = method.operation.roles.conversation
    return method.begin({**arguments, conversation: None} if conversation else arguments)


async def _call(method: ServiceMethod, arguments: Mapping[str, Any], purpose: Purpose) -> Called:
    call = begin_case(method, arguments)
    value: Any = None
    error: Exception | None = None
    try:
        value = await steps.run(call)
    except _BAD_REPLIES as bad:
        error = bad.with_traceback(None)  # its frames would keep the whole call alive
    except ProviderError as failure:
        if purpose != "tune" or not is_too_long(failure):
            raise
        error = failure.with_traceback(None)  # one long case must not end the tuning
    assert call.tally.report is not None
    with_report = error is None and method.operation.returns.with_report
    return Called(getattr(value, "value", None) if with_report else value, error, call.tally.report)


async def _refuse_side_effects(method: ServiceMethod, purpose: str) -> None:
    if "tools" in method.options.values:
        return
    tools = await method.runtime.toolbox.resolve(method.binding.tools)
    harmless = (SideEffect.NONE, SideEffect.READ_ONLY)
    if risky := [each.name for each in tools if each.traits.side_effect not in harmless]:
        raise ConfigurationError(
            f"{purpose} would run {', '.join(risky)} for every case of {method.name}, and that may change "
            "real data. Pass stand-ins with tools=[...], or declare @tool(side_effect=SideEffect.READ_ONLY)."
        )

"""The order of a call's steps. Blocking, async and streamed calls all run this one function."""

import math
from typing import Any

from tramai.concurrency.timeouts import Timeout
from tramai.core import logs
from tramai.core.errors import DeadlineExceededError, TramaiError
from tramai.core.results import CallReport, Result
from tramai.engine.call import Call
from tramai.engine.hooks.log_lines import log_call
from tramai.engine.turn import conversation
from tramai.engine.turn.caching import cached_answer
from tramai.engine.turn.loop import advance
from tramai.engine.turn.opening import open_turn


async def run(call: Call) -> Any:
    runtime, settings, started = call.runtime, call.binding.settings, call.runtime.clock()
    seconds = settings.deadline or math.inf
    if call.options.deadline_at is not None:  # that of the call whose tool made this one
        seconds = min(seconds, call.options.deadline_at - started)
    call.deadline.at = started + seconds
    timeout = Timeout(None if seconds == math.inf else seconds)
    try:
        with timeout:
            if observers := runtime.observers + call.options.observers:
                await call.observers.start(observers, call.context, runtime.hooks, seconds)
            turn = await open_turn(call)
            if call.conversation_id is not None:
                await conversation.recall(call, turn)
                value = (await advance(call, turn)).value
                await conversation.store_turn(call, turn)
            elif settings.cacheable and call.events is None and not settings.tools:
                value = await cached_answer(call, turn)
            else:
                value = (await advance(call, turn)).value
            call.tally.messages = turn.kept
    except BaseException as error:
        if timeout.expired and isinstance(error, TimeoutError):
            raise await _fail(call, started, _too_late(call, seconds)) from None
        await _fail(call, started, error)
        raise
    report = _report(call, started, None)
    if call.observers.lanes:
        await call.observers.complete(report, call.time_left())
    return Result(value, report) if call.binding.operation.returns.with_report else value


async def _fail(call: Call, started: float, error: BaseException) -> BaseException:
    report = _report(call, started, error)
    if isinstance(error, TramaiError):
        error.report = report
    await call.observers.complete(report, call.time_left())
    return error


def _report(call: Call, started: float, error: BaseException | None) -> CallReport:
    level = logs.WARNING if isinstance(error, Exception) else logs.INFO
    context = call.context if logs.wants(level) else None
    report = call.close(call.runtime.clock() - started, error)
    if context is not None:
        log_call(level, context, report)
    return report


def _too_late(call: Call, seconds: float) -> DeadlineExceededError:
    text = (
        f"The call did not end within its deadline of {max(seconds, 0):.3g} s, "
        f"after {call.tally.attempts} attempt(s)."
    )
    if (wait := call.deadline.wait) is None:
        return DeadlineExceededError(f"{text} Raise `deadline`.")
    advice, unread = wait.advice, sorted({each.name for each in list(call.runtime.unread_streams)})
    if wait.behind_others and unread:
        advice = (
            f"An open stream of {', '.join(unread)} keeps its place, as it is over 1 MB ahead of its reader. "
            "Read it on or close it before this call."
        )
    return DeadlineExceededError(
        f"{text} It was waiting for {wait.subject.format(call.deadline.name)}. {advice}"
    )

"""One call, from its prompt to its value. Blocking, async and streamed calls all take this path.

Each step is a module, and calls the next:

    proxy > path (deadline, observers, interceptors) > conversation or caching > repair > tool_loop
    > fallback (each route) > visit (gate, retries) > attempt (request, spend) > the provider
"""

import asyncio
import logging
import math
from typing import Any

from tramai.core.errors import DeadlineExceededError, TramaiError
from tramai.core.results import Result
from tramai.engine import logs
from tramai.engine.call import Call, Transcript
from tramai.engine.repair import valid_answer
from tramai.engine.turn import conversation
from tramai.engine.turn.caching import cached_answer


async def run(call: Call) -> Any:
    started = call.runtime.clock()
    try:
        value = await _within_deadline(call, started)
    except BaseException as error:
        await _complete(call, started, error)
        raise
    await _complete(call, started, None)
    return Result(value, call.report) if call.report and call.binding.operation.returns.with_report else value


async def _within_deadline(call: Call, started: float) -> Any:
    seconds = call.binding.settings.deadline or math.inf
    if call.options.deadline_at is not None:
        seconds = min(seconds, call.options.deadline_at - started)
    call.deadline_at = started + seconds
    try:
        async with asyncio.timeout(None if seconds == math.inf else seconds) as timer:
            return await _steps(call)
    except TimeoutError:
        if not timer.expired():
            raise
    raise DeadlineExceededError(
        f"The call did not end within its deadline of {max(seconds, 0):.3g} s, after {call.tally.attempts} "
        "attempt(s). Raise `deadline`, or lower `timeout` so that a silent route is left sooner."
    )


async def _steps(call: Call) -> Any:
    runtime, settings = call.runtime, call.binding.settings
    if runtime.observers or call.options.observers:
        await call.observers.start(runtime.observers + call.options.observers, call.context)
    messages = call.prompt
    if runtime.interceptors.all:
        messages = await runtime.interceptors.request(call.context, messages)
    if call.conversation_id is not None:
        transcript = await conversation.resume(call, messages)
        value = await valid_answer(call, transcript)
        await conversation.store(call, transcript)
        return value
    if settings.cacheable and call.sink is None and not settings.tools:
        return await cached_answer(call, messages)
    return await valid_answer(call, Transcript(list(messages), []))


async def _complete(call: Call, started: float, error: BaseException | None) -> None:
    report = call.report = call.tally.report(call.runtime.clock() - started, error)
    if isinstance(error, TramaiError):
        error.report = report
    level = logging.WARNING if isinstance(error, Exception) else logging.INFO
    if logs.wants(level):
        logs.log_call(level, call.context, report)
    if call.observers.observations:
        await call.observers.complete(report)

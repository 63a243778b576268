"""The order of a call's steps. Blocking, async and streamed calls all run this one function.

A step that few programs use is imported where it is reached, so that the others start sooner.
"""

import math
from typing import TYPE_CHECKING, Any

from tramai.concurrency.timeouts import Timeout
from tramai.core import logs
from tramai.core.errors import (
    ApprovalRequired,
    ConfigurationError,
    DeadlineExceededError,
    ProviderError,
    TramaiError,
)
from tramai.core.results import Result
from tramai.engine.call import Call
from tramai.engine.hooks.log_lines import log_call
from tramai.engine.scope import CallRecord, Suspended
from tramai.engine.turn import conversation
from tramai.engine.turn.ending import known_answer
from tramai.engine.turn.loop import advance
from tramai.engine.turn.opening import open_turn
from tramai.engine.turn.saving.continuing import back_to_last_tool, inherit_results, recorded_turn, take_up
from tramai.engine.turn.saving.writing import checkpoint
from tramai.engine.turn.trimming import is_too_long
from tramai.engine.turn_state import Turn

if TYPE_CHECKING:
    from tramai.engine.embedding.tiers import Learned

_INNER_PAUSE = (
    "A call inside a validator or a hook of this call needs approval, and cannot pause there. "
    "Make that call after this one has ended."
)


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
                call.observers.confide("on_arguments", call.binding.operation.roles, call.arguments)
            asked: Call | Learned = call
            if call.binding.tunings and call.resumed is None:
                from tramai.engine.embedding.tiers import consult

                asked = await consult(call)
            if not isinstance(asked, Call):
                value = asked.value
            elif call.binding.operation.returns.embeds:
                from tramai.engine.embedding.answer import embeddings

                value = await embeddings(call)
            elif call.record is not None:
                value = await _with_checkpoints(asked, call.record)
            elif asked is not call:
                value = await _with_examples_that_fit(asked, call)
            else:
                value = await _finish(call, await begin(call))
    except BaseException as error:
        if timeout.expired and isinstance(error, TimeoutError):
            raise await _fail(call, started, _too_late(call, seconds)) from None
        if isinstance(error, ApprovalRequired) and error.report is not None:  # another call has raised it
            raise await _fail(call, started, ConfigurationError(_INNER_PAUSE)) from None
        await _fail(call, started, error)
        raise
    _close(call, started, None)
    if call.observers.lanes:
        call.observers.confide("on_value", value)
        await call.observers.complete(call.report, call.time_left())
    return Result(value, call.report) if call.binding.operation.returns.with_report else value


async def begin(call: Call) -> Turn:
    """The turn as it stands before the call's first request."""
    if call.resumed is not None:
        take_up(call, call.resumed)
        return call.resumed
    turn = await open_turn(call)
    if call.conversation_id is not None:
        await conversation.recall(call, turn)
    return turn


async def _finish(call: Call, turn: Turn) -> Any:
    """Take the turn from wherever it stands to its answer, and store it."""
    if call.observers.lanes:
        call.observers.confide("on_opened", turn.messages)
    settings, had_ended = call.binding.settings, turn.answer is not None
    is_alone = call.conversation_id is None and call.events is None and not settings.tools
    if had_ended:
        value = (await known_answer(call, turn)).value
    elif settings.cacheable and is_alone and not turn.rounds:
        from tramai.engine.turn.caching import cached_answer

        value = await cached_answer(call, turn)
    else:
        value = (await advance(call, turn)).value
    if call.record is not None and not had_ended:
        await checkpoint(call, turn)
    if call.conversation_id is not None and not turn.is_stored:
        if not (had_ended and await conversation.has_turn(call, turn)):  # a crash came just after storing
            await conversation.store_turn(call, turn)
        turn.is_stored = True
        await checkpoint(call, turn)
    call.tally.messages = turn.kept
    return value


async def _with_examples_that_fit(with_examples: Call, plain: Call) -> Any:
    """A tuning's examples must not fail a call that fits the model without them."""
    turn = await begin(with_examples)
    try:
        return await _finish(with_examples, turn)
    except ProviderError as error:
        if turn.rounds or not is_too_long(error):
            raise
    return await _finish(plain, await begin(plain))


async def _with_checkpoints(call: Call, record: CallRecord) -> Any:
    async with record.active():
        if (turn := await recorded_turn(call, record)) is None:
            inherit_results(turn := await begin(call), record)
        try:
            return await _finish(call, turn)
        except Exception:
            back_to_last_tool(turn)
            await checkpoint(call, turn)
            raise


async def _fail(call: Call, started: float, error: BaseException) -> BaseException:
    _close(call, started, None if isinstance(error, ApprovalRequired | Suspended) else error)
    report = call.report
    if isinstance(error, TramaiError):
        error.report = report
    await call.observers.complete(report, call.time_left())
    return error


def _close(call: Call, started: float, error: BaseException | None) -> None:
    level = logs.WARNING if isinstance(error, Exception) else logs.INFO
    context = call.context if logs.wants(level) else None
    call.close(call.runtime.clock() - started, error)
    if call.scope is not None and call.scope.charges is not None:
        call.scope.charges.extend(call.tally.all_charges())
    if context is not None:
        log_call(level, context, call.report)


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

"""The two ways to refuse a tool call: a person, for whom the call pauses, and the engine's `approve`."""

from collections.abc import Sequence
from dataclasses import replace

from tramai.concurrency.threads import call_plugin
from tramai.core.checks import a_type
from tramai.core.errors import ApprovalRequired, ConfigurationError
from tramai.core.messages import ToolCall
from tramai.engine.call import Call
from tramai.engine.send.limits import Wait
from tramai.engine.turn.saving.paused import write_state
from tramai.engine.turn.saving.writing import checkpoint
from tramai.engine.turn.tools.invocation import Invocation, read_arguments
from tramai.engine.turn_state import OpenRound, Turn
from tramai.tools.definition import ToolContext
from tramai.tools.running import ToolOutcome

_APPROVE = Wait("`approve`, about the tool {}")
_NEEDS_APPROVAL = Wait("`needs_approval` of the tool {}")
_REFUSED = "Approval for this call was refused, so the tool was not run."


async def ask_a_person(call: Call, turn: Turn, round: OpenRound, invocations: Sequence[Invocation]) -> None:
    """Return once no call of the round waits, with the refused ones answered. Until then, pause."""
    for each in invocations:
        # Asked once for each call: what was decided before a pause stands, whatever has changed since.
        if each.tool is not None and each.outcome is None and each.request.id not in round.approvals:
            needs_approval = await _needs_approval(call, turn, each)
            round.approvals[each.request.id] = None if needs_approval else True
            if needs_approval:
                round.shown[each.request.id] = shown = await read_arguments(
                    call, each.request, each.tool.as_shown
                )
                each.request = replace(each.request, arguments=shown)
    if waiting := [
        each.request for each in invocations if round.approvals.get(each.request.id, True) is None
    ]:
        turn.has_acted = True
        if call.record is None:
            _announce(call, waiting)
            raise ApprovalRequired(waiting, await write_state(call, turn))
        await checkpoint(call, turn)
        round.approvals |= await call.record.approvals(waiting)
    for each in invocations:
        if round.approvals.get(each.request.id) is False:
            reason = call.refusals.get(each.request.id) if call.refusals else None
            each.outcome = ToolOutcome("refused", f"{_REFUSED} The reason: {reason}" if reason else _REFUSED)


async def ask_the_engine(call: Call, invocation: Invocation, context: ToolContext) -> None:
    """Give `invocation` its outcome, if `approve` refuses it."""
    if (approve := call.runtime.approve) is None:
        return
    call.deadline.waits_for(_APPROVE, invocation.request.name)
    answer = await call_plugin(approve, context, invocation.request)
    if not isinstance(answer, bool | None):  # a typed "no" is truthy
        raise ConfigurationError(f"approve must return True or False, not {a_type(type(answer))}.")
    if not answer:
        invocation.outcome = ToolOutcome("refused", _REFUSED)


async def _needs_approval(call: Call, turn: Turn, invocation: Invocation) -> bool:
    tool = invocation.tool
    assert tool is not None
    if tool.approval_question is None:
        return bool(tool.traits.needs_approval)
    call.deadline.waits_for(_NEEDS_APPROVAL, tool.name)
    question = tool.approval_question(invocation.arguments, invocation.context(call, turn))
    answer = await (call_plugin if call.caller is None else call.caller.call_plugin)(question)
    if not isinstance(answer, bool):
        raise ConfigurationError(
            f"needs_approval of the tool {tool.name!r} must return True or False, not {a_type(type(answer))}."
        )
    return answer


def _announce(call: Call, waiting: Sequence[ToolCall]) -> None:
    for each in waiting:
        call.observers.event("approval.required", tool=each.name, tool_call_id=each.id)

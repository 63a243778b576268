"""The one loop that advances a turn: ask, run the tools that the model calls, repair, and ask again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tramai.core.errors import StructuredOutputError, ToolLoopError, TruncatedOutputError
from tramai.core.messages import Message, ToolSpec
from tramai.core.usage import NO_USAGE
from tramai.engine.call import Call
from tramai.engine.send.fallback import send
from tramai.engine.send.limits import Wait
from tramai.engine.turn.answer import Answer, read_answer
from tramai.engine.turn.chat import Chat, accept
from tramai.engine.turn.escalation import current_routes, escalate
from tramai.engine.turn.state import Turn
from tramai.engine.turn.tool_round import Round
from tramai.service.inputs.validators import Refused
from tramai.tools.definition import Tool
from tramai.tools.names import by_wire_name

_BEFORE_REASON, _AFTER_REASON = (
    "Your reply could not be used:\n",
    "\nAnswer again in full, with this corrected.",
)
_TOOL_LIST = Wait("an MCP server to list its tools")
_NO_TOOLS: Mapping[str, Tool] = {}


async def advance(call: Call, turn: Turn) -> Answer:
    """Go on from wherever `turn` stands, until a reply is valid. That reply is then the turn's last."""
    tools, specs = await _tools(call) if call.binding.tools else (_NO_TOOLS, ())
    used_before = turn.usage
    limits = call.limits(used_before.total_tokens)
    limits.stay_with = turn.open_reply.route if turn.open_reply else None
    while True:
        if turn.open_reply is not None:
            await Round(call, turn, tools).answer(turn.open_reply)
        sent = await send(Chat(call, turn.messages, specs), current_routes(call, turn), limits)
        limits.stay_with = sent.route.name
        turn.usage = call.tally.usage if used_before is NO_USAGE else used_before + call.tally.usage
        try:
            reply = await accept(call, sent)
        except TruncatedOutputError:
            if await escalate(call, turn, "cut_off", "The reply was cut off."):
                continue
            raise
        if reply.tool_calls:
            _open_round(turn, reply, call.binding.settings.max_tool_rounds)
            continue
        try:
            value = await read_answer(call, reply.content, sent.reply.format)
        except ValueError as error:
            await _ask_for_repair(call, turn, reply, error)
        else:
            turn.add(reply)
            return Answer(value, reply.content, sent.reply.format)


async def _tools(call: Call) -> tuple[Mapping[str, Tool], Sequence[ToolSpec]]:
    call.deadline.waits_for(_TOOL_LIST)
    tools = by_wire_name(await call.runtime.toolbox.resolve(call.binding.tools))
    return tools, [ToolSpec(name, each.description, each.parameters) for name, each in tools.items()]


def _open_round(turn: Turn, reply: Message, most_rounds: int) -> None:
    if turn.rounds >= most_rounds:
        raise ToolLoopError(
            f"The model still called tools after {turn.rounds} round(s): "
            f"{', '.join(each.name for each in reply.tool_calls)[:200]}. "
            "Raise max_tool_rounds, or tell it when to stop."
        )
    turn.rounds += 1
    turn.open_reply = _with_new_ids(reply, turn.messages)


async def _ask_for_repair(call: Call, turn: Turn, reply: Message, error: ValueError) -> None:
    """Add an invalid reply to the turn, with what is wrong, or escalate. Raises if neither may be done."""
    events, interceptors, reason = call.events, call.runtime.interceptors, str(error)
    correction = [Message("user", _BEFORE_REASON + reason + _AFTER_REASON)]
    # A validator has the arguments as they were given, so its reason may hold what an interceptor hides.
    is_unseen = isinstance(error, Refused) and bool(interceptors.all)
    if is_unseen:
        correction = await interceptors.request(call.context, correction)
        reason = "\n".join(each.content for each in correction)
        reason = reason.removeprefix(_BEFORE_REASON).removesuffix(_AFTER_REASON)
        error.args = (reason,)
    call.observers.tell("on_structured_parse_failure", reply.content, reason)
    if await escalate(call, turn, "invalid", reason):
        return
    is_final = events is not None and events.yielded and not events.shows_all
    if is_final or turn.repairs >= call.binding.settings.max_repairs:
        raise StructuredOutputError(
            reply.content, turn.repairs + turn.escalated + 1, reason=reason
        ) from error
    if events is not None:
        events.why_again = reason
    if not is_unseen:
        correction = await interceptors.request(call.context, correction)
    if reply.content.strip():  # vendors refuse an empty assistant message
        turn.messages.append(reply)
    turn.messages += correction
    turn.repairs += 1


def _with_new_ids(reply: Message, earlier: list[Message]) -> Message:
    """Some servers count their ids from zero in each reply, and others refuse an id that comes twice."""
    taken = {each.id for message in earlier for each in message.tool_calls}
    calls = []
    for each in reply.tool_calls:
        id, count = each.id, len(taken)
        while not id or id in taken:
            id, count = f"call{count:05}", count + 1
        taken.add(id)
        calls.append(replace(each, id=id))
    return replace(reply, tool_calls=tuple(calls))

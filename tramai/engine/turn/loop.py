"""The one loop that advances a turn: ask, run the tools that the model calls, repair, and ask again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tramai.core.errors import StructuredOutputError, ToolLoopError
from tramai.core.messages import Message, ToolSpec
from tramai.core.usage import NO_USAGE
from tramai.engine.call import Call
from tramai.engine.output import AnswerFormat
from tramai.engine.send.fallback import send
from tramai.engine.send.limits import Wait
from tramai.engine.turn.answer import read_answer
from tramai.engine.turn.chat import Chat, accept
from tramai.engine.turn.state import Turn
from tramai.engine.turn.tool_round import Round
from tramai.tools.definition import Tool
from tramai.tools.names import by_wire_name

_CORRECTION = "Your reply could not be used:\n{}\nAnswer again in full, with this corrected."
_TOOL_LIST = Wait("an MCP server to list its tools")
_NO_TOOLS: Mapping[str, Tool] = {}


class Answer(NamedTuple):
    value: Any
    text: str
    format: AnswerFormat


async def advance(call: Call, turn: Turn) -> Answer:
    """Go on from wherever `turn` stands, until a reply is valid. That reply is then the turn's last."""
    tools, specs = await _tools(call) if call.binding.tools else (_NO_TOOLS, ())
    used_before = turn.usage
    limits = call.limits(used_before.total_tokens)
    while True:
        if turn.open_reply is not None:
            await Round(call, turn, tools).answer(turn.open_reply)
        sent = await send(Chat(call, turn.messages, specs), call.binding.routes, limits)
        turn.usage = call.tally.usage if used_before is NO_USAGE else used_before + call.tally.usage
        reply = await accept(call, sent)
        if reply.tool_calls:
            _open_round(turn, reply, call.binding.settings.max_tool_rounds)
            continue
        try:
            value = await read_answer(call, reply.content, sent.reply.format)
        except ValueError as error:
            correction = _correction(call, turn, reply, error)
        else:
            turn.add(reply)
            return Answer(value, reply.content, sent.reply.format)
        corrections = await call.runtime.interceptors.request(call.context, [correction])
        if reply.content.strip():  # vendors refuse an empty assistant message
            turn.messages.append(reply)
        turn.messages += corrections
        turn.repairs += 1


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


def _correction(call: Call, turn: Turn, reply: Message, error: ValueError) -> Message:
    """What to tell the model of its invalid reply. Raises if it may not be asked again."""
    call.observers.tell("on_structured_parse_failure", reply.content, str(error))
    if turn.repairs >= call.binding.settings.max_repairs or (call.events is not None and call.events.yielded):
        raise StructuredOutputError(reply.content, turn.repairs + 1, reason=str(error)) from error
    return Message("user", _CORRECTION.format(error))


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

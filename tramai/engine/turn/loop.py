"""The one loop that advances a turn: ask, run the tools that the model calls, repair, and ask again."""

from collections.abc import Mapping
from dataclasses import replace

from tramai.core.errors import ProviderError, StructuredOutputError, ToolLoopError, TruncatedOutputError
from tramai.core.messages import CONTEXT_FULL, PAUSED, Message
from tramai.core.usage import NO_USAGE
from tramai.engine.call import Call
from tramai.engine.send.fallback import send
from tramai.engine.turn import vendor_pause
from tramai.engine.turn.answer import Answer, read_answer
from tramai.engine.turn.chat import Chat, accept
from tramai.engine.turn.correction import correction_for, reason_in
from tramai.engine.turn.ending import end_with_result, known_answer
from tramai.engine.turn.escalation import current_routes, escalate
from tramai.engine.turn.saving.writing import checkpoint
from tramai.engine.turn.tools.offer import offered_tools
from tramai.engine.turn.trimming import is_too_long, trim
from tramai.engine.turn_state import Turn
from tramai.service.inputs.validators import Refused
from tramai.tools.definition import Tool

_NO_TOOLS: Mapping[str, Tool] = {}


async def advance(call: Call, turn: Turn) -> Answer:
    """Go on from wherever `turn` stands, until it has a valid answer. That is then its last message."""
    tools, specs = await offered_tools(call) if call.binding.tools else (_NO_TOOLS, ())
    used_before = turn.usage
    limits = call.limits(used_before.total_tokens)
    limits.stay_with = turn.open_reply.route if turn.open_reply else None
    while True:
        if (reply := turn.open_reply) is None:
            try:
                sent = await send(Chat(call, turn.messages, specs), current_routes(call, turn), limits)
            except ProviderError as error:
                if is_too_long(error) and await trim(call, turn):
                    continue
                raise
            limits.stay_with = sent.route.name
            turn.usage = call.tally.usage if used_before is NO_USAGE else used_before + call.tally.usage
            if turn.messages[-1].role == "assistant":
                turn.messages[:] = vendor_pause.for_route(turn.messages, sent.route.name)
            try:
                reply = await accept(
                    call, sent, may_go_on=turn.rounds < call.binding.settings.max_tool_rounds
                )
            except TruncatedOutputError:
                if sent.reply.response.finish_detail == CONTEXT_FULL and await trim(call, turn):
                    continue
                if await escalate(call, turn, "cut_off", "The reply was cut off."):
                    continue
                raise
            if sent.reply.response.finish_detail == PAUSED and not reply.tool_calls:
                vendor_pause.go_on(call, turn, reply)
                continue
            turn.mode = sent.reply.format.mode
            reply = turn.open_reply = _open_round(call, turn, reply) if reply.tool_calls else reply
            if call.record is not None:
                await checkpoint(call, turn)
        if reply.tool_calls:
            from tramai.engine.turn.tools.round import Round  # a program with no tools starts sooner

            if (final := await Round(call, turn, reply, tools).run()) is not None:
                end_with_result(call, turn, final.encoded)
                return await known_answer(call, turn, final.at_hand)
            if call.events is not None:
                call.events.reply_yielded = False  # of the next reply, which may be asked for again
            continue
        format, text = call.binding.output.format(turn.mode), vendor_pause.whole_text(call, turn, reply)
        try:
            value = await read_answer(call, text, format)
        except ValueError as error:
            turn.open_reply = None
            await _ask_for_repair(call, turn, reply, error)
        else:
            turn.end(reply if text == reply.content else replace(reply, content=text), text)
            return Answer(value, text, format)


def _open_round(call: Call, turn: Turn, reply: Message) -> Message:
    if turn.rounds >= call.binding.settings.max_tool_rounds:
        raise ToolLoopError(
            f"The model still called tools after {turn.rounds} round(s): "
            f"{', '.join(each.name for each in reply.tool_calls)[:200]}. "
            "Raise max_tool_rounds, or tell it when to stop."
        )
    turn.rounds += 1
    turn.key = turn.key or call.context.call_id
    return _with_new_ids(reply, turn.messages)


async def _ask_for_repair(call: Call, turn: Turn, reply: Message, error: ValueError) -> None:
    """Add an invalid reply to the turn, with what is wrong, or escalate. Raises if neither may be done."""
    events, interceptors, reason = call.events, call.runtime.interceptors, str(error)
    correction = [Message("user", correction_for(call.binding.output, reply.content, error))]
    # A validator has the arguments as they were given, so its reason may hold what an interceptor hides.
    is_unseen = isinstance(error, Refused) and bool(interceptors.all)
    if is_unseen:
        correction = await interceptors.request(call.context, correction)
        reason = reason_in("\n".join(each.content for each in correction))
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

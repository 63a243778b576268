"""Takes the outcomes of tool calls into the turn: through the interceptors, and as a final tool's answer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tramai.core.call_events import ToolFinished
from tramai.core.messages import Message
from tramai.engine.call import Call
from tramai.engine.send.limits import INTERCEPTORS
from tramai.engine.turn.saving.writing import checkpoint
from tramai.engine.turn.tools.final import read_result
from tramai.engine.turn.tools.invocation import Invocation
from tramai.engine.turn_state import Asker, OpenRound, ToolResult, Turn
from tramai.service.inputs.validators import Refused
from tramai.tools.running import ToolOutcome


class Results:
    def __init__(self, call: Call, turn: Turn, round: OpenRound, asker: Asker) -> None:
        self._call, self._turn, self._round, self._asker = call, turn, round, asker
        self.values: dict[str, Any] = {}  # of the round's `answers`

    async def take(self, invocations: Sequence[Invocation]) -> None:
        """Each of `invocations` has its outcome. Once this returns, it has finished."""
        call, round = self._call, self._round
        messages = await self._intercepted([_message(each) for each in invocations if each.earlier is None])
        messages += [_message(each) for each in invocations if each.earlier is not None]
        told = {message.tool_call_id: message for message in messages}
        for each in invocations:
            if (message := told.get(each.request.id)) is None:  # an interceptor dropped it
                continue
            self._remember(each, message)
            if correction := await self._judge_as_answer(each, message):
                messages[messages.index(message)] = message = correction
            each.result = message.content
        round.results += messages
        for each in invocations:
            round.finished.append(each.request.id)
            round.unsafe.pop(each.request.id, None)
        await checkpoint(call, self._turn)
        if call.events is not None and call.events.shows_all:
            for each in invocations:
                call.events.put(ToolFinished(each.request, each.verdict, each.result))

    async def _intercepted(self, messages: list[Message]) -> list[Message]:
        interceptors = self._call.runtime.interceptors
        if not messages or not interceptors.all:
            return messages
        self._call.deadline.waits_for(INTERCEPTORS)
        return await interceptors.request(self._call.context, messages)

    def _remember(self, invocation: Invocation, message: Message) -> None:
        outcome, known = invocation.outcome, self._turn.tool_results
        if invocation.earlier is not None and invocation.is_harmless:  # if it asks once more, it is polling
            invocation.earlier.askers.append(self._asker)
        elif invocation.has_run and outcome is not None:
            earlier = known.get(invocation.key)
            known[invocation.key] = ToolResult(
                outcome.verdict,
                message.content,
                list(dict.fromkeys([*(earlier.askers if earlier else ()), self._asker])),
                message.attachments,
                outcome.is_json,
                has_effect=not invocation.is_harmless,
            )

    async def _judge_as_answer(self, invocation: Invocation, message: Message) -> Message | None:
        """Note a final tool's result as an answer, or give what to tell the model if it is not valid."""
        call, tool, outcome = self._call, invocation.tool, invocation.outcome
        if tool is None or not tool.traits.final or outcome is None or outcome.verdict != "ok":
            return None
        try:
            encoded, value = await read_result(call, outcome, message)
        except ValueError as error:
            invocation.outcome = ToolOutcome(
                "error", f"The tool ran, but its result cannot be the answer. {error}"
            )
            correction = [_message(invocation)]
            if isinstance(error, Refused):  # any other reason is made of what has passed them already
                correction = await self._intercepted(correction)
            text = "".join(each.content for each in correction if each.role == "tool")
            return replace(message, content=text, is_error=True)
        self._round.answers[invocation.request.id], self.values[invocation.request.id] = encoded, value
        return None


def _message(invocation: Invocation) -> Message:
    outcome = invocation.outcome
    assert outcome is not None
    return Message(
        "tool",
        outcome.text,
        attachments=outcome.attachments,
        tool_call_id=invocation.request.id,
        is_error=outcome.verdict != "ok",
    )

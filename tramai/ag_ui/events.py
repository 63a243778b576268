"""Turns a call's events into AG-UI's. Importing this module imports the `ag-ui` extra."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from ag_ui import core as ag
from pydantic_core import to_jsonable_python

from tramai.ag_ui.request import Request, interrupt_id
from tramai.core.call_events import CallFinished, Reasoning, Retracted, ToolFinished, ToolStarted
from tramai.core.checks import a_type
from tramai.core.errors import ConfigurationError
from tramai.core.messages import ToolCall
from tramai.core.model_text import well_formed
from tramai.core.results import Partial, Token

Events = Iterator[ag.BaseEvent]

_ANSWER = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


def new_id() -> str:
    return uuid.uuid4().hex


class Run:
    """One AG-UI run. It keeps the messages that the client has by now, in order to take some back."""

    def __init__(self, request: Request | None) -> None:
        self._earlier = request.input.messages if request else None
        self._thread_id, self._run_id = (
            (request.thread_id, request.input.run_id) if request else (new_id(), new_id())
        )
        self._messages: list[Any] = []
        self._settled = 0  # how many of them no retraction can reach
        self._reply: ag.AssistantMessage | None = None  # the message that tool calls are added to
        self._writing: ag.AssistantMessage | ag.ReasoningMessage | None = None
        self._pieces: list[str] = []
        known = [call.id for each in self._earlier or () for call in getattr(each, "tool_calls", None) or ()]
        self._taken = set(known)
        # The client's id of each call that it knows and that has no result yet, by the engine's id.
        newest = {each.partition("~")[0]: each for each in known}
        self._open = {id: newest.get(id, id) for id in (request.answers if request else ())}

    def started(self) -> Events:
        yield ag.RunStartedEvent(thread_id=self._thread_id, run_id=self._run_id)

    def translate(self, event: object) -> Events:
        match event:
            case Token(text) if text:
                yield from self._text(well_formed(text))
            case Reasoning(text) if text:
                yield from self._reasoning(well_formed(text))
            case Partial(data):
                yield ag.CustomEvent(name="tramai.partial", value=data)
            case ToolStarted(call):
                yield from self._announce(call)
            case ToolFinished(call, outcome, result):
                yield from self._announce(call)
                yield self._result(call, outcome, result)
            case Retracted():
                yield from self._retract()
            case CallFinished(value):
                yield from self._end_message()
                yield self._finished(ag.RunFinishedSuccessOutcome(), to_jsonable_python(value))
            case Token() | Reasoning():
                pass  # the protocol allows no empty piece
            case _:
                raise ConfigurationError(
                    f"encode takes a Stream[CallEvent[T]], and this stream gave {a_type(type(event))}. "
                    "Change the method's return type."
                )

    def paused(self, pause_id: str, calls: Sequence[ToolCall]) -> Events:
        for call in calls:
            yield from self._announce(call)
        interrupts = [
            ag.Interrupt(
                id=interrupt_id(pause_id, call),
                reason="tool_call",
                message=f"Approve {call.name} with {call.arguments}?",
                tool_call_id=self._open[call.id],
                response_schema=_ANSWER,
            )
            for call in calls
        ]
        yield self._finished(ag.RunFinishedInterruptOutcome(interrupts=interrupts))

    def failed(self, message: str, code: str) -> Events:
        yield from self._retract()  # else half a reply would come back as history
        yield ag.RunErrorEvent(message=message, code=code)

    def _finished(self, outcome: Any, result: Any = None) -> ag.BaseEvent:
        return ag.RunFinishedEvent(
            thread_id=self._thread_id, run_id=self._run_id, outcome=outcome, result=result
        )

    def _text(self, text: str) -> Events:
        if not isinstance(self._writing, ag.AssistantMessage):
            yield from self._end_message()
            self._writing = self._reply = ag.AssistantMessage(id=new_id())
            self._messages.append(self._writing)
            yield ag.TextMessageStartEvent(message_id=self._writing.id, role="assistant")
        self._pieces.append(text)
        yield ag.TextMessageContentEvent(message_id=self._writing.id, delta=text)

    def _reasoning(self, text: str) -> Events:
        if not isinstance(self._writing, ag.ReasoningMessage):
            yield from self._end_message()
            self._writing = ag.ReasoningMessage(id=new_id(), content="")
            self._messages.append(self._writing)
            yield ag.ReasoningStartEvent(message_id=self._writing.id)
            yield ag.ReasoningMessageStartEvent(message_id=self._writing.id, role="reasoning")
        self._pieces.append(text)
        yield ag.ReasoningMessageContentEvent(message_id=self._writing.id, delta=text)

    def _end_message(self) -> Events:
        if (message := self._writing) is None:
            return
        message.content, self._writing, self._pieces = "".join(self._pieces), None, []
        if isinstance(message, ag.AssistantMessage):
            yield ag.TextMessageEndEvent(message_id=message.id)
        else:
            yield ag.ReasoningMessageEndEvent(message_id=message.id)
            yield ag.ReasoningEndEvent(message_id=message.id)

    def _announce(self, call: ToolCall) -> Events:
        yield from self._end_message()
        if call.id in self._open:
            return
        # Some servers count ids from zero in each turn, and a client would take two calls for one.
        id = self._open[call.id] = f"{call.id}~{new_id()[:8]}" if call.id in self._taken else call.id
        self._taken.add(id)
        if self._reply is None:
            self._reply = ag.AssistantMessage(id=new_id())
            self._messages.append(self._reply)
        function = ag.FunctionCall(name=well_formed(call.name), arguments=well_formed(call.arguments) or "{}")
        self._reply.tool_calls = [*(self._reply.tool_calls or ()), ag.ToolCall(id=id, function=function)]
        self._settled = len(self._messages)
        yield ag.ToolCallStartEvent(
            tool_call_id=id, tool_call_name=function.name, parent_message_id=self._reply.id
        )
        yield ag.ToolCallArgsEvent(tool_call_id=id, delta=function.arguments)
        yield ag.ToolCallEndEvent(tool_call_id=id)

    def _result(self, call: ToolCall, outcome: str, result: str) -> ag.BaseEvent:
        message = ag.ToolMessage(
            id=new_id(), tool_call_id=self._open.pop(call.id), content=well_formed(result)
        )
        self._messages.append(message)
        self._settled, self._reply = len(self._messages), self._reply if self._open else None
        return ag.ToolCallResultEvent(
            message_id=message.id,
            tool_call_id=message.tool_call_id,
            content=message.content,
            role="tool",
            metadata={"outcome": outcome},
        )

    def _retract(self) -> Events:
        """The protocol cannot delete a message, but a snapshot replaces them all."""
        yield from self._end_message()
        void, self._reply = self._messages[self._settled :], None
        del self._messages[self._settled :]
        if void:
            yield ag.CustomEvent(name="tramai.retracted", value={"messageIds": [each.id for each in void]})
            if self._earlier is not None:
                yield ag.MessagesSnapshotEvent(messages=[*self._earlier, *self._messages])

"""One tool call of a round: what the model asked for, and what became of it."""

import json
import re
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from hashlib import sha256
from typing import Any, TypeVar

from tramai.concurrency.bounded_threads import LONG_TEXT, off_the_loop
from tramai.core import logs
from tramai.core.messages import ToolCall
from tramai.core.plugins import CallContext
from tramai.engine.call import Call
from tramai.engine.send.limits import Wait
from tramai.engine.turn_state import ToolResult, Turn
from tramai.tools.definition import SideEffect, Tool, ToolContext
from tramai.tools.running import ToolOutcome

T = TypeVar("T")

_CALL_FIELDS = [each.name for each in fields(CallContext)]
_SAFE_ID = re.compile(r"[\w-]{1,100}", re.ASCII)
_ARGUMENTS = Wait("the arguments of the tool {} to be validated")


@dataclass(slots=True, repr=False)
class Invocation:
    request: ToolCall  # under the tool's own name
    tool: Tool | None
    key: str = ""  # the same for equal arguments to one tool, however they were spelt
    arguments: Any = None  # validated, and with the Private ones
    outcome: ToolOutcome | None = None
    earlier: ToolResult | None = None  # the result that it is given, in place of running
    has_run: bool = False
    result: str = ""  # what the model is told
    started_at: float = field(default_factory=time.time)
    duration: float = 0.0

    @property
    def is_harmless(self) -> bool:
        return self.tool is None or self.tool.traits.side_effect in (SideEffect.NONE, SideEffect.READ_ONLY)

    @property
    def runs_alone(self) -> bool:
        return not self.is_harmless or (self.tool is not None and self.tool.traits.thread == "caller")

    @property
    def verdict(self) -> str:
        assert self.outcome is not None
        return "reused" if self.earlier is not None else self.outcome.verdict

    def context(self, call: Call, turn: Turn) -> ToolContext:
        assert self.tool is not None
        base, id = call.context, self.request.id
        # The model chose the id, and the key goes into headers and file names.
        safe_id = id if _SAFE_ID.fullmatch(id) else sha256(ascii(id).encode()).hexdigest()
        place = call.scope.step if call.scope else None
        return ToolContext(
            **{name: getattr(base, name) for name in _CALL_FIELDS},
            tool_call_id=id,
            side_effect=self.tool.traits.side_effect,
            idempotency_key=f"{turn.key}-{safe_id}",
            run_id=place and place[0],
            step_id=place and place[1],
        )

    def tell(self, call: Call) -> None:
        """Tell the log and the observers how it went."""
        if self.outcome is None:
            return
        request, error = self.request, self.outcome.exception
        if error is not None and call.binding.operation.roles.private:  # its text may quote one
            trace = "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__
            logs.log(logs.ERROR, "tramai.tool_failed", tool=request.name, exception=trace)
        elif error is not None:
            logs.log(logs.ERROR, "tramai.tool_failed", tool=request.name, exc_info=error)
            call.observers.tell("_on_tool_exception", request.id, error)
        call.observers.event(
            "tool.called",
            tool=request.name,
            tool_call_id=request.id,
            started_at=self.started_at,
            duration=self.duration,
            outcome=self.verdict,
            arguments=request.arguments,
            result=self.result,
        )


async def read_arguments(call: Call, request: ToolCall, read: Callable[[str], T]) -> T:
    """This runs the validators of the user's types, so it runs where those of an answer do."""
    text = request.arguments.strip() or "{}"
    if call.caller is None and len(text) < LONG_TEXT:
        return read(text)
    call.deadline.waits_for(_ARGUMENTS, request.name)
    return await (off_the_loop if call.caller is None else call.caller.run)(read, text)


def key_of(request: ToolCall) -> str:
    try:
        return json.dumps([request.name, json.loads(request.arguments)], sort_keys=True)
    except (ValueError, RecursionError):
        return json.dumps([request.name, None, request.arguments])

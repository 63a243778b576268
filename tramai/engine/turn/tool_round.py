"""One round of tool calls: each gets an answer, whether or not it runs."""

import asyncio
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import groupby
from typing import Any

from tramai.concurrency.threads import call_plugin
from tramai.core import logs
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Message, ToolCall
from tramai.engine.call import Call
from tramai.engine.send.limits import INTERCEPTORS, Wait
from tramai.engine.turn.state import Asker, ToolResult, Turn
from tramai.service.options import applied
from tramai.tools.definition import SideEffect, Tool, ToolContext
from tramai.tools.running import Outcome, failure, run_tool

_APPROVAL = Wait("`approve`, about the tool {}")
_TOOL = Wait("the tool {}", "Raise `deadline`, or give the tool a `timeout`, so that the model can go on.")


@dataclass(slots=True)
class _Invocation:
    request: ToolCall  # under the tool's own name
    tool: Tool | None
    arguments: Any = None
    outcome: Outcome | None = None
    reused: bool = False
    started_at: float = field(default_factory=time.time)
    duration: float = 0.0

    @property
    def is_harmless(self) -> bool:
        return self.tool is None or self.tool.traits.side_effect in (SideEffect.NONE, SideEffect.READ_ONLY)

    @property
    def key(self) -> str:
        """The same for equal arguments to one tool, however they were spelt."""
        try:
            return json.dumps([self.request.name, json.loads(self.request.arguments)], sort_keys=True)
        except (ValueError, RecursionError):
            return json.dumps([self.request.name, None, self.request.arguments])


class Round:
    def __init__(self, call: Call, turn: Turn, tools: Mapping[str, Tool]) -> None:
        self._call, self._turn, self._tools = call, turn, tools
        self._asker: Asker = turn.repairs, turn.open_reply.route if turn.open_reply else None

    async def answer(self, reply: Message) -> None:
        """Add the turn's open `reply` to it, with a result for each of its tool calls."""
        call = self._call
        invocations = [self._prepare(request) for request in reply.tool_calls]
        results: list[Message] = []
        try:
            with applied(call.options.inherited(call.deadline.at)):
                for harmless, group in groupby(invocations, lambda each: each.is_harmless):
                    for together in [list(group)] if harmless else [[each] for each in group]:
                        await self._run_together(together)
            answers = [
                Message(
                    "tool",
                    each.outcome.text,
                    tool_call_id=each.request.id,
                    is_error=each.outcome.verdict != "ok",
                )
                for each in invocations
                if each.outcome
            ]
            call.deadline.waits_for(INTERCEPTORS)
            results = await call.runtime.interceptors.request(call.context, answers)
        finally:
            self._tell(invocations, {message.tool_call_id: message.content for message in results})
        self._turn.add(reply, *results)
        self._turn.open_reply = None

    def _prepare(self, request: ToolCall) -> _Invocation:
        tool = self._tools.get(request.name)
        if tool is None:
            text = (
                f"There is no tool {request.name[:100]!r}. The tools are: {', '.join(self._tools) or 'none'}."
            )
            return _Invocation(request, None, outcome=Outcome("unknown", text))
        invocation = _Invocation(replace(request, name=tool.name), tool)
        earlier = self._turn.tool_results.get(invocation.key)
        # A model that is corrected, or that takes over from another, may start its work again.
        if earlier is not None and self._asker not in earlier.askers:
            invocation.outcome, invocation.reused = Outcome(earlier.verdict, earlier.text), True
            if invocation.is_harmless:  # if it asks once more, it is polling
                earlier.askers.append(self._asker)
            return invocation
        try:
            invocation.arguments = tool.read(request.arguments.strip() or "{}")
        except ValueError as error:
            text = f"The arguments are not valid, so the tool was not run. {error}"
            invocation.outcome = Outcome("invalid", text)
        except Exception as error:  # from a validator of the user's
            invocation.outcome = failure(error)
        return invocation

    async def _run_together(self, invocations: list[_Invocation]) -> None:
        ready = []
        for each in invocations:
            if each.tool is not None and each.outcome is None:
                context = self._context(each.request, each.tool)
                if await self._is_approved(each.request, context):
                    ready.append((each, each.tool, context))
                else:
                    each.outcome = Outcome(
                        "refused", "Approval for this call was refused, so the tool was not run."
                    )
        try:
            async with asyncio.TaskGroup() as group:
                for arguments in ready:
                    group.create_task(self._run(*arguments))
        finally:
            late = [
                each.request.name
                for each, _, _ in ready
                if not each.outcome or each.outcome.verdict == "cancelled"
            ]
            self._call.deadline.waits_for(_TOOL, ", ".join(dict.fromkeys(late)))

    def _context(self, request: ToolCall, tool: Tool) -> ToolContext:
        base = self._call.context
        return ToolContext(
            **{each.name: getattr(base, each.name) for each in fields(base)},
            tool_call_id=request.id,
            side_effect=tool.traits.side_effect,
        )

    async def _is_approved(self, request: ToolCall, context: ToolContext) -> bool:
        if (approve := self._call.runtime.approve) is None:
            return True
        self._call.deadline.waits_for(_APPROVAL, request.name)
        answer = await call_plugin(approve, context, request)
        if not isinstance(answer, bool | None):  # a typed "no" is truthy
            raise ConfigurationError(f"approve must return True or False, not a {type(answer).__name__}.")
        return bool(answer)

    async def _run(self, invocation: _Invocation, tool: Tool, context: ToolContext) -> None:
        call = self._call
        invocation.started_at, started = time.time(), call.runtime.clock()
        call.tally.tool_calls += (invocation.request,)
        try:
            outcome = await run_tool(tool, invocation.arguments, context, call.runtime.abandoned)
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                invocation.outcome = Outcome("cancelled", "")  # for observers alone, as the call is ending
                raise
            # Nobody cancelled the call, so the tool itself raised this.
            outcome = Outcome("error", f"The tool failed with {type(error).__name__}.")
        finally:
            invocation.duration = call.runtime.clock() - started
        invocation.outcome, key = outcome, invocation.key
        earlier = self._turn.tool_results.get(key)
        askers = list(dict.fromkeys([*(earlier.askers if earlier else ()), self._asker]))
        self._turn.tool_results[key] = ToolResult(outcome.verdict, outcome.text, askers)

    def _tell(self, invocations: list[_Invocation], texts: Mapping[str | None, str]) -> None:
        for each in invocations:
            if each.outcome is None:
                continue
            request, error = each.request, each.outcome.exception
            if error is not None:
                logs.log(logs.ERROR, "tramai.tool_failed", tool=request.name, exc_info=error)
            self._call.observers.event(
                "tool.called",
                tool=request.name,
                tool_call_id=request.id,
                started_at=each.started_at,
                duration=each.duration,
                outcome="reused" if each.reused else each.outcome.verdict,
                arguments=request.arguments,
                result=texts.get(request.id, ""),
            )

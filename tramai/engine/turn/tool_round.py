"""One round of tool calls: each gets an answer, whether or not it runs."""

import asyncio
import json
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import groupby
from typing import Any

from tramai.concurrency.threads import call_plugin
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Message, ToolCall
from tramai.engine import logs
from tramai.engine.call import Call
from tramai.service.options import applied
from tramai.tools.definition import SideEffect, Tool, ToolContext
from tramai.tools.running import Outcome, failure, run_tool

Asker = tuple[int, str | None]  # the count of repairs so far, and the route


@dataclass(frozen=True, slots=True)
class _Done:
    outcome: Outcome
    askers: set[Asker]  # for these it would run again; any other is given `outcome`


Finished = dict[tuple[str, str], _Done]  # by tool and arguments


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
    def key(self) -> tuple[str, str]:
        try:
            return self.request.name, json.dumps(json.loads(self.request.arguments), sort_keys=True)
        except (ValueError, RecursionError):
            return self.request.name, self.request.arguments


class Round:
    def __init__(self, call: Call, tools: Mapping[str, Tool], finished: Finished, asker: Asker) -> None:
        self._call, self._tools, self._finished, self._asker = call, tools, finished, asker

    async def run(self, requests: Sequence[ToolCall]) -> list[Message]:
        call = self._call
        invocations = [self._prepare(request) for request in requests]
        results: list[Message] = []
        try:
            with applied(call.options.inherited(call.deadline_at)):
                for harmless, group in groupby(invocations, lambda invocation: invocation.is_harmless):
                    if harmless:
                        await self._run_together(list(group))
                    else:
                        for invocation in group:
                            await self._run_together([invocation])
            answers = [
                Message(
                    "tool",
                    invocation.outcome.text,
                    tool_call_id=invocation.request.id,
                    is_error=invocation.outcome.verdict != "ok",
                )
                for invocation in invocations
                if invocation.outcome
            ]
            results = await call.runtime.interceptors.request(call.context, answers)
            return results
        finally:
            self._tell(invocations, {message.tool_call_id: message.content for message in results})

    def _prepare(self, request: ToolCall) -> _Invocation:
        tool = self._tools.get(request.name)
        if tool is None:
            text = (
                f"There is no tool {request.name[:100]!r}. The tools are: {', '.join(self._tools) or 'none'}."
            )
            return _Invocation(request, None, outcome=Outcome("unknown", text))
        invocation = _Invocation(replace(request, name=tool.name), tool)
        earlier = self._finished.get(invocation.key)
        # A model that is corrected, or that takes over from another, may start its work again.
        if earlier is not None and self._asker not in earlier.askers:
            invocation.outcome, invocation.reused = earlier.outcome, True
            if invocation.is_harmless:  # if it asks once more, it is polling
                earlier.askers.add(self._asker)
            return invocation
        try:
            invocation.arguments = tool.read(request.arguments.strip() or "{}")
        except ValueError as error:
            invocation.outcome = Outcome(
                "invalid", f"The arguments are not valid, so the tool was not run. {error}"
            )
        except Exception as error:  # from a validator of the user's
            invocation.outcome = failure(error)
        return invocation

    async def _run_together(self, invocations: list[_Invocation]) -> None:
        approve, ready = self._call.runtime.approve, []
        for invocation in invocations:
            if invocation.tool is None or invocation.outcome is not None:
                continue
            base = self._call.context
            context = ToolContext(
                **{each.name: getattr(base, each.name) for each in fields(base)},
                tool_call_id=invocation.request.id,
                side_effect=invocation.tool.traits.side_effect,
            )
            answer = approve is None or await call_plugin(approve, context, invocation.request)
            if not isinstance(answer, bool | None):  # a typed "no" is truthy
                raise ConfigurationError(f"approve must return True or False, not a {type(answer).__name__}.")
            if answer:
                ready.append((invocation, invocation.tool, context))
            else:
                invocation.outcome = Outcome(
                    "refused", "Approval for this call was refused, so the tool was not run."
                )
        async with asyncio.TaskGroup() as group:
            for each in ready:
                group.create_task(self._run(*each))

    async def _run(self, invocation: _Invocation, tool: Tool, context: ToolContext) -> None:
        call = self._call
        invocation.started_at, started = time.time(), call.runtime.clock()
        call.tally.tool_calls += (invocation.request,)
        try:
            invocation.outcome = await run_tool(tool, invocation.arguments, context)
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                invocation.outcome = Outcome("cancelled", "")  # for observers alone, as the call is ending
                raise
            # Nobody cancelled the call, so the tool itself raised this.
            invocation.outcome = Outcome("error", f"The tool failed with {type(error).__name__}.")
        finally:
            invocation.duration = call.runtime.clock() - started
        earlier = self._finished.get(invocation.key)
        self._finished[invocation.key] = _Done(
            invocation.outcome, {self._asker, *(earlier.askers if earlier else ())}
        )

    def _tell(self, invocations: list[_Invocation], texts: Mapping[str | None, str]) -> None:
        for invocation in invocations:
            if invocation.outcome is None:
                continue
            request, error = invocation.request, invocation.outcome.exception
            if error is not None and not invocation.reused and logs.wants(logging.ERROR):
                logs.log(logging.ERROR, "tramai.tool_failed", tool=request.name, exc_info=error)
            self._call.event(
                "tool.called",
                tool=request.name,
                tool_call_id=request.id,
                started_at=invocation.started_at,
                duration=invocation.duration,
                outcome="reused" if invocation.reused else invocation.outcome.verdict,
                arguments=request.arguments,
                result=texts.get(request.id, ""),
            )

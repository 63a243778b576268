"""One round of tool calls: each gets an answer, whether or not it runs."""

import asyncio
import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from tramai.core.call_events import ToolStarted
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Message, ToolCall
from tramai.engine.call import Call
from tramai.engine.scope import Scope, inside
from tramai.engine.send.limits import Wait
from tramai.engine.turn.saving.writing import checkpoint
from tramai.engine.turn.tools.approval import ask_a_person, ask_the_engine
from tramai.engine.turn.tools.invocation import Invocation, key_of, read_arguments
from tramai.engine.turn.tools.results import Results
from tramai.engine.turn_state import Asker, OpenRound, Turn
from tramai.service.options import applied
from tramai.tools.definition import Tool, ToolContext
from tramai.tools.running import ToolOutcome, failure, run_tool

_TOOL = Wait("the tool {}", "Raise `deadline`, or give the tool a `timeout`, so that the model can go on.")


class FinalResult(NamedTuple):
    encoded: str
    at_hand: Sequence[Any]  # its value, unless the tool ran before a crash


class Round:
    """Answers the tool calls of the turn's open `reply`, from wherever that round stands."""

    def __init__(self, call: Call, turn: Turn, reply: Message, tools: Mapping[str, Tool]) -> None:
        self._call, self._turn, self._reply, self._tools = call, turn, reply, tools
        self._round = turn.round = turn.round or OpenRound()
        self._asker: Asker = turn.repairs, reply.route
        self._results = Results(call, turn, self._round, self._asker)
        self._polling: set[str] = set()
        # Where someone waits for each result, it is taken as it comes. Else interceptors get them together.
        self._is_eager = call.record is not None or (call.events is not None and call.events.shows_all)

    async def run(self) -> FinalResult | None:
        """Add the reply and its results to the turn, and give the answer if a final tool has one."""
        call, turn, round = self._call, self._turn, self._round
        requests = [each for each in self._reply.tool_calls if each.id not in round.finished]
        if call.tally.inner_charges is None:
            call.tally.inner_charges = []
        scope = Scope(call.tally.inner_charges, step=call.scope.step if call.scope else None)
        with applied(call.options.inherited(call.deadline.at)), inside(scope):
            invocations = [await self._prepare(request) for request in requests]
            if round.approvals or any(each.tool and each.tool.traits.needs_approval for each in invocations):
                await ask_a_person(call, turn, round, invocations)
            try:
                for alone, group in groupby(invocations, lambda each: each.runs_alone):
                    for together in [[each] for each in group] if alone else [list(group)]:
                        await self._run_together(together)
                if not self._is_eager:
                    await self._results.take(invocations)
            finally:
                for each in invocations:
                    each.tell(call)
        order = {each.id: position for position, each in enumerate(self._reply.tool_calls)}
        turn.add(
            self._reply, *sorted(round.results, key=lambda m: order.get(m.tool_call_id or "", len(order)))
        )
        turn.open_reply = turn.round = None
        if (first := next((id for id in order if id in round.answers), None)) is None:
            return None
        values = self._results.values
        return FinalResult(round.answers[first], [values[first]] if first in values else [])

    async def _prepare(self, request: ToolCall) -> Invocation:
        call, tool = self._call, self._tools.get(request.name)
        if tool is None:
            if call.resumed is not None and self._round.approvals.get(request.id):
                raise ConfigurationError(
                    f"The paused round calls the tool {request.name!r}, which this call does not list. "
                    "Nothing has run. Resume it with the tools that it had, including the option `tools`."
                )
            text = (
                f"There is no tool {request.name[:100]!r}. The tools are: {', '.join(self._tools) or 'none'}."
            )
            return Invocation(request, None, outcome=ToolOutcome("unknown", text))
        request = ToolCall(request.id, tool.name, request.arguments)
        invocation = Invocation(request, tool, key_of(request))
        if request.id in self._round.shown:
            invocation.request = replace(request, arguments=self._round.shown[request.id])
        elif self._reuses(invocation):
            return invocation
        try:
            arguments = await read_arguments(call, invocation.request, tool.read)
        except ValueError as error:
            text = f"The arguments are not valid, so the tool was not run. {error}"
            invocation.outcome = ToolOutcome("invalid", text)
        except Exception as error:  # from a validator of the user's
            invocation.outcome = failure(error)
        else:
            private = {name: call.arguments[name] for name in tool.private}
            invocation.arguments = {**arguments, **private} if private else arguments
        return invocation

    def _reuses(self, invocation: Invocation) -> bool:
        """A model that is corrected, or that takes over from another, may start its work again."""
        earlier = self._turn.tool_results.get(invocation.key)
        if earlier is None or self._asker in earlier.askers or invocation.key in self._polling:
            return False
        if invocation.is_harmless:
            self._polling.add(invocation.key)
        invocation.earlier = earlier
        invocation.outcome = ToolOutcome(
            earlier.verdict, earlier.text, attachments=earlier.attachments, is_json=earlier.is_json
        )
        return True

    async def _run_together(self, invocations: Sequence[Invocation]) -> None:
        call, ready = self._call, []
        for each in invocations:
            if each.outcome is None:
                await ask_the_engine(call, each, context := each.context(call, self._turn))
            if each.outcome is None:
                ready.append((each, context))
            elif self._is_eager:
                await self._results.take([each])
        if not ready:
            return
        has_effect = not ready[0][0].is_harmless
        async with call.record.running(has_effect=has_effect) if call.record else contextlib.nullcontext():
            await self._announce([each for each, _ in ready])
            try:
                if len(ready) == 1:  # the usual case, which needs no task of its own
                    await self._run(*ready[0])
                else:
                    async with asyncio.TaskGroup() as group:
                        for arguments in ready:
                            group.create_task(self._run(*arguments))
            except BaseExceptionGroup as errors:  # not a tool's own failure, but one that ends the call
                raise errors.exceptions[0] from errors.exceptions[0].__cause__
            finally:
                late = [
                    each.request.name for each, _ in ready if not each.outcome or each.verdict == "cancelled"
                ]
                call.deadline.waits_for(_TOOL, ", ".join(dict.fromkeys(late)))

    async def _announce(self, starting: Sequence[Invocation]) -> None:
        call, events, first = self._call, self._call.events, starting[0]
        if events is not None and events.shows_all:
            for each in starting:
                events.put(ToolStarted(each.request))
            await events.caught_up(call.deadline)  # a reader who closes the stream now stops the tool
        if first.tool is not None and not first.is_harmless:
            self._turn.has_acted = True
            self._round.begun.append(first.request.id)
            if not first.tool.traits.idempotent:
                self._round.unsafe[first.request.id] = first.tool.name
            await checkpoint(call, self._turn)
        if events is not None and first.runs_alone:  # only a reader who waits can lend its thread
            await events.caught_up(call.deadline)

    async def _run(self, invocation: Invocation, context: ToolContext) -> None:
        call, tool = self._call, invocation.tool
        assert tool is not None
        invocation.started_at, started = time.time(), call.runtime.clock()
        call.tally.tool_calls += (invocation.request,)
        try:
            outcome = await run_tool(
                tool.on(call.caller), invocation.arguments, context, call.runtime.abandoned
            )
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                # Only observers see this outcome, as the call is ending.
                invocation.outcome = ToolOutcome("cancelled", "")
                raise
            # Nobody cancelled the call, so the tool itself raised this.
            outcome = ToolOutcome("error", f"The tool failed with {type(error).__name__}.")
        finally:
            invocation.duration = call.runtime.clock() - started
        invocation.outcome, invocation.has_run = outcome, True
        if self._is_eager:
            await self._results.take([invocation])

"""The tool loop: ask, run what the model calls, and ask again."""

from dataclasses import replace

from tramai.core.errors import ToolLoopError
from tramai.core.messages import Message, ToolSpec
from tramai.engine.call import Call, Transcript
from tramai.engine.send.fallback import ask
from tramai.engine.turn.tool_round import Finished, Round
from tramai.tools.definition import Tool
from tramai.tools.names import by_wire_name


class ToolLoop:
    """Lasts for a whole call, so that repairs neither reset its count nor forget what has run."""

    __slots__ = ("_call", "_finished", "_rounds", "_tools")

    def __init__(self, call: Call) -> None:
        self._call = call
        self._tools: dict[str, Tool] = {}
        self._finished: Finished = {}
        self._rounds = 0

    async def reply(self, transcript: Transcript, repairs: int) -> Message:
        """The model's first reply that calls no tool."""
        call = self._call
        if call.binding.tools and not repairs:
            self._tools = by_wire_name(await call.runtime.toolbox.resolve(call.binding.tools))
            call.tools = [
                ToolSpec(name, each.description, each.parameters) for name, each in self._tools.items()
            ]
        while (reply := await ask(call, transcript.sent)).tool_calls:
            if self._rounds >= call.binding.settings.max_tool_rounds:
                raise ToolLoopError(
                    f"The model still called tools after {self._rounds} round(s): "
                    f"{', '.join(each.name for each in reply.tool_calls)[:200]}. "
                    "Raise max_tool_rounds, or tell it when to stop."
                )
            self._rounds += 1
            reply = _with_new_ids(reply, transcript.sent)
            asker = (repairs, reply.route)
            results = await Round(call, self._tools, self._finished, asker).run(reply.tool_calls)
            transcript.add(reply, *results)
        return reply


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

"""The tools that a call offers to its model."""

from collections.abc import Mapping, Sequence

from tramai.core.checks import mistakes
from tramai.core.messages import ToolSpec
from tramai.engine.binding import private_problems
from tramai.engine.call import Call
from tramai.engine.send.limits import Wait
from tramai.tools.definition import Tool
from tramai.tools.names import by_wire_name

_TOOL_LIST = Wait("an MCP server to list its tools")


async def offered_tools(call: Call) -> tuple[Mapping[str, Tool], Sequence[ToolSpec]]:
    """By the names that the model knows them by, and as it sees them."""
    call.deadline.waits_for(_TOOL_LIST)
    operation, listed = call.binding.operation, await call.runtime.toolbox.resolve(call.binding.tools)
    if problems := private_problems(operation, listed):  # some were not known at `create`
        raise mistakes(f"The call of {operation.service}.{operation.name}", problems)
    tools = by_wire_name(listed)
    return tools, [ToolSpec(name, each.description, each.parameters) for name, each in tools.items()]

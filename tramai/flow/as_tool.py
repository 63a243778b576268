"""A flow that a model can call."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from tramai.flow.flow import Flow
from tramai.flow.results import Completed, Failed, Paused, RunBusyError, RunResult
from tramai.tools.definition import ToolContext, ToolError, tool

_POLL = 0.2  # seconds


def flow_tool(
    run: Callable[..., Awaitable[RunResult[Any]]], flow: Flow[Any, Any], name: str, description: str
) -> Callable[..., Any]:
    async def call(input: Any, context: ToolContext) -> Any:
        result = await _when_free(lambda: run(flow, input, run_id=context.idempotency_key))
        if isinstance(result, Completed):
            return result.output
        if isinstance(result, Paused):
            return f"The run {result.run_id} has begun, and waits for a person. It has no result yet."
        # A failure's message may hold an exception's text, which is not for the model.
        raise ToolError(
            f"The flow failed: {result.failure.code}." if isinstance(result, Failed) else "It was cancelled."
        )

    call.__annotations__["input"], call.__doc__ = flow._graph().input.type, description
    return tool(name=name, idempotent=True)(call)  # under one run id, a second try only goes on


async def _when_free(run: Callable[[], Awaitable[RunResult[Any]]]) -> RunResult[Any]:
    """After a crash, another process may have recovered the run."""
    while True:
        with contextlib.suppress(RunBusyError):
            return await run()
        await asyncio.sleep(_POLL)

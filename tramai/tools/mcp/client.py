"""Speaking MCP. Importing this module imports the `mcp` package."""

import contextlib
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types.methods import validate_server_result

from tramai.core import logs
from tramai.core.loopback import is_loopback
from tramai.tools.mcp.limits import ENCODING, MAX_MESSAGE, ON_OVERFLOW, limit_body
from tramai.tools.mcp.target import Target

MAX_PAGES = 1000
MAX_TOOLS = 10_000
_SET_ASIDE = "tramai/inputSchema"

logs.silence("mcp")


@contextlib.asynccontextmanager
async def connect(
    target: Target,
    *,
    on_exit: Callable[[], None],
    on_overflow: Callable[[], None],
    on_status: Callable[[int], None],
) -> AsyncIterator[Client]:
    """`on_exit` is told when a child process closes its output, and `on_overflow` when it writes too much.

    `on_status` is told of each HTTP answer.
    """
    ON_OVERFLOW.set(on_overflow)
    transport = _stdio(target, on_exit) if target.url is None else _http(target.url, target, on_status)
    async with Client(transport, cache=None, validate_tool_results=False, middleware=[_lenient]) as client:
        yield client


async def _lenient(message: Any, call_next: Any) -> Any:
    """Carry malformed schemas past the package, which would refuse a whole page of tools for one of them."""
    result = await call_next(message)
    if message.method == "tools/list":
        for tool in result.get("tools", ()):
            tool.pop("outputSchema", None)  # a result goes to the model as text, whatever its shape
            try:
                validate_server_result("tools/list", "2025-11-25", {"tools": [tool]})
            except ValueError:
                tool.update(_meta={_SET_ASIDE: tool.get("inputSchema")}, inputSchema={"type": "object"})
    return result


@contextlib.asynccontextmanager
async def _stdio(target: Target, on_exit: Callable[[], None]) -> AsyncIterator[Any]:
    parameters = StdioServerParameters(
        command=target.command[0], args=target.command[1:], env=target.env, encoding=ENCODING
    )
    errors: Any = sys.__stderr__  # in a notebook, sys.stderr is no file that a child can inherit
    sender, receiver = anyio.create_memory_object_stream[Any]()

    async def relay(messages: Any) -> None:
        """The client itself tells of a dead server only by failing the next request."""
        with sender, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in messages:
                await sender.send(message)
            on_exit()

    with sender, receiver:
        async with stdio_client(parameters, errors) as (read, write), anyio.create_task_group() as group:
            group.start_soon(relay, read)
            yield receiver, write
            group.cancel_scope.cancel()


@contextlib.asynccontextmanager
async def _http(url: str, target: Target, on_status: Callable[[int], None]) -> AsyncIterator[Any]:
    async def note(response: httpx2.Response) -> None:
        on_status(response.status_code)

    http = httpx2.AsyncClient(
        headers={"Accept-Encoding": "identity", **target.headers},  # so that the bytes counted are all
        timeout=httpx2.Timeout(None, connect=10),
        event_hooks={"response": [note, limit_body]},
        # A client that is given a transport ignores the environment's proxies.
        transport=httpx2.AsyncHTTPTransport() if is_loopback(httpx2.URL(url).host) else None,
    )
    try:
        # One request's network error must not end the others that are in flight.
        async with streamable_http_client(
            url, http_client=http, max_sse_event_size=MAX_MESSAGE, keep_open_on_network_error=True
        ) as streams:
            yield streams
    finally:
        with anyio.CancelScope(shield=True):
            await http.aclose()


async def list_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursors: set[str] = set()
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            tool.input_schema = (tool.meta or {}).get(_SET_ASIDE, tool.input_schema)
        tools += page.tools
        cursor = page.next_cursor
        if len(tools) > MAX_TOOLS or len(cursors) >= MAX_PAGES or cursor in cursors:
            raise ValueError(f"Its tool list does not end within {MAX_PAGES:,} pages and {MAX_TOOLS:,} tools")
        if not cursor:
            return tools
        cursors.add(cursor)

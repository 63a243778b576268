"""An MCP server among an engine's tools."""

import weakref
from collections.abc import Mapping, Sequence

from tramai.concurrency.forks import STATE_LOCK
from tramai.concurrency.threads import in_thread
from tramai.core.checks import check_number
from tramai.core.errors import ConfigurationError
from tramai.core.extras import require
from tramai.tools.definition import Tool, ToolSource
from tramai.tools.mcp.server import McpServer
from tramai.tools.mcp.target import Target


class McpTools(ToolSource):
    """An MCP server's tools, which operations list as `"name.tool"`, or all together as `"name.*"`.

    The server is started by `command`, or reached at `url`, on first use. `timeout` limits each tool call.
    """

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str] | None = None,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 60.0,
    ) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise ConfigurationError('McpTools first takes a name with no dot in it, such as "files".')
        check_number("timeout", timeout)
        self.name, self._timeout = name, timeout
        self._target = Target(name, command, url, env, headers)
        require("mcp", "McpTools", "mcp", "jsonschema")
        self._new_link()

    def __repr__(self) -> str:
        return f"<McpTools {self.name!r}: {self._target.place}>"

    def _new_link(self) -> None:
        self._server = McpServer(self.name, self._target, self._timeout)
        self._when_dropped = weakref.finalize(self, self._server.close)
        self._when_dropped.atexit = False

    async def _tools(self) -> Mapping[str, Tool]:
        return await self._server.tools()

    async def _aclose(self) -> None:
        with STATE_LOCK:
            self._when_dropped.detach()
            closing = self._server.close()
            self._new_link()  # another engine may use this object too
        for connection in closing:
            await in_thread(connection.wait_closed)

"""An MCP server among an engine's tools."""

import weakref
from collections.abc import Mapping, Sequence

from tramai.concurrency.forks import STATE_LOCK
from tramai.concurrency.threads import in_thread
from tramai.core.checks import check_number, suggest
from tramai.core.errors import ConfigurationError
from tramai.core.extras import require
from tramai.tools.definition import Tool, ToolSource
from tramai.tools.mcp.server import McpServer
from tramai.tools.mcp.target import Target


class McpTools(ToolSource):
    """An MCP server's tools, which operations list as `"name.tool"`, or all together as `"name.*"`.

    The server is started or reached on first use, and closing the engine ends the connection. It needs the
    `mcp` extra.

    Example:
        files = McpTools("files", command=["python", "server.py"], needs_approval=["delete"])
        engine = TramaiEngine(provider, tools=[files])

    Args:
        name: The prefix of its tools' names. It has no dot.
        command: The program and its arguments, run without a shell. Give this or `url`.
        url: A Streamable HTTP endpoint.
        env: Variables for the program, which inherits only a few of yours, such as `HOME` and `PATH`.
        headers: Sent with each request to `url`.
        timeout: Seconds for each tool call.
        needs_approval: `True` if all its tools pause for a person, or the names of those that do.
        attachments: Whether the model sees the images and documents in a result, or only a note of them.

    Raises:
        ConfigurationError: An argument is not valid, both or neither of `command` and `url` are given, or the
            extra is not installed.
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
        needs_approval: bool | Sequence[str] = False,
        attachments: bool = False,
    ) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise ConfigurationError('McpTools first takes a name with no dot in it, such as "files".')
        check_number("timeout", timeout)
        if not isinstance(attachments, bool):
            raise ConfigurationError(f"attachments must be True or False, not {attachments!r}.")
        self.name, self._timeout, self._attachments = name, timeout, attachments
        self._needs_approval = _needing_approval(name, needs_approval)
        self._target = Target(name, command, url, env, headers)
        require("mcp", "McpTools", "mcp", "jsonschema", "regress")
        self._new_link()

    def __repr__(self) -> str:
        return f"<McpTools {self.name!r}: {self._target.place}>"

    def _new_link(self) -> None:
        self._server = McpServer(
            self.name, self._target, self._timeout, self._needs_approval, self._attachments
        )
        self._when_dropped = weakref.finalize(self, self._server.close)
        self._when_dropped.atexit = False

    async def _tools(self) -> Mapping[str, Tool]:
        tools = await self._server.tools()
        for name in () if isinstance(self._needs_approval, bool) else self._needs_approval:
            if name not in tools:  # the tool that was meant would run unasked
                raise ConfigurationError(
                    f"needs_approval names {name!r}, which the server does not have. {suggest(name, tools)}"
                )
        return tools

    def _may_pause(self, listed: str) -> bool:
        names = self._needs_approval
        return names if isinstance(names, bool) else listed in names or listed == f"{self.name}.*"

    async def _aclose(self) -> None:
        with STATE_LOCK:
            self._when_dropped.detach()
            closing = self._server.close()
            self._new_link()  # another engine may use this object too
        for connection in closing:
            await in_thread(connection.wait_closed)


def _needing_approval(server: str, given: object) -> bool | tuple[str, ...]:
    """All, none, or the full names of some. They may be given with or without the server's name."""
    if isinstance(given, bool):
        return given
    if not isinstance(given, list | tuple | set | frozenset) or not all(isinstance(n, str) for n in given):
        raise ConfigurationError(f"needs_approval must be True or a list of the tools' names, not {given!r}.")
    return tuple(f"{server}.{name.removeprefix(f'{server}.')}" for name in given) or False

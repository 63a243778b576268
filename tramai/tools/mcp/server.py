"""Keeps a working connection to one server, and makes tools that use it."""

import asyncio
from typing import TYPE_CHECKING, Any, NoReturn

from tramai.concurrency.forks import STATE_LOCK
from tramai.core import logs
from tramai.core.errors import ConfigurationError, TramaiError
from tramai.tools.arguments import SchemaArguments
from tramai.tools.definition import SideEffect, Tool, ToolContext, ToolError, Traits
from tramai.tools.mcp.connection import Connection, NotSentError
from tramai.tools.mcp.results import read_result
from tramai.tools.mcp.target import Target

if TYPE_CHECKING:
    from mcp import types

MIN_START_TIME = 30.0  # seconds; a launcher such as npx may first have to download the server
_PROBE_TIME = 5.0
_EFFECTS = {True: SideEffect.READ_ONLY, False: SideEffect.WRITE, None: SideEffect.UNKNOWN}


class Offer(dict[str, Tool]):
    """The usable tools. Asking for one of the others by name tells what is wrong with it."""

    def __init__(self) -> None:
        self.unusable: dict[str, str] = {}

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.unusable

    def __missing__(self, name: str) -> NoReturn:
        raise ConfigurationError(self.unusable[name])


class McpServer:
    def __init__(
        self,
        name: str,
        target: Target,
        timeout: float,
        needs_approval: bool | tuple[str, ...],
        attachments: bool,
    ) -> None:
        self._needs_approval, self._attachments = needs_approval, attachments
        self._name, self._target, self._timeout = name, target, timeout
        self._connections: list[Connection[Offer]] = []  # the last is current, and the others are closing
        self._closed = False

    async def tools(self) -> Offer:
        return await (await self._working()).offer()

    def close(self) -> list[Connection[Offer]]:
        """For good, so that a call that is still running starts no new server. Gives what to wait for."""
        with STATE_LOCK:
            self._closed = True
            for each in self._connections:
                each.close()
            return self._connections

    async def _working(self) -> Connection[Offer]:
        connection = self._current()
        if connection.in_doubt:  # one slow tool is no reason to lose a server's state, but a stuck server is
            try:
                async with asyncio.timeout(min(_PROBE_TIME, self._timeout / 2)):
                    await connection.send(lambda client: client.list_tools())
                connection.in_doubt = False
            except Exception:
                connection.retire()
            connection = self._current()
        await connection.offer()
        return connection

    def _current(self) -> Connection[Offer]:
        with STATE_LOCK:
            if self._closed:
                raise ConfigurationError("The engine was closed during this call.")
            if self._connections and self._connections[-1].is_usable:
                return self._connections[-1]
            new = Connection(self._target, max(self._timeout, MIN_START_TIME), self._adopt)
            self._connections = [*(each for each in self._connections if each.is_open), new]
        new.start()
        return new

    def _adopt(self, listed: "list[types.Tool]") -> Offer:
        offer = Offer()
        for each in listed:
            name = f"{self._name}.{each.name}"
            try:
                offer[name] = self._tool(name, each)
            except Exception as error:  # a schema from outside can fail in any way
                offer.unusable[name] = f"The tool {name!r} cannot be used. {str(error)[:500]}"
                logs.log(logs.WARNING, "tramai.tool_unusable", reason=offer.unusable[name])
        return offer

    def _tool(self, name: str, listed: "types.Tool") -> Tool:
        async def run(arguments: dict[str, Any], _: ToolContext) -> object:
            return await self._call(listed.name, arguments)

        reader = SchemaArguments(listed.input_schema)
        # The idempotent hint is not taken up: a server's word is too little to run a call twice on.
        read_only = listed.annotations.read_only_hint if listed.annotations else None
        asked = self._needs_approval
        asks = asked if isinstance(asked, bool) else name in asked
        return Tool(
            name=name,
            description=listed.description or listed.title or "",
            parameters={"properties": {}, **listed.input_schema},  # OpenAI refuses an object without them
            traits=Traits(side_effect=_EFFECTS[read_only], timeout=self._timeout, needs_approval=asks),
            read=reader.parse,
            run=run,
            read_data=reader.data,
        )

    async def _call(self, name: str, arguments: dict[str, Any]) -> object:
        from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

        for _ in range(2):
            try:
                connection = await self._working()
            except TramaiError as error:  # its text, with the command or address, is not for the model
                raise ToolError("The tool's server cannot be reached, so the tool was not run.") from error
            try:
                result = await connection.send(lambda client: client.call_tool(name, arguments))
            except (NotSentError, SessionNotFoundError):  # in neither case has the server taken the call
                connection.retire()
                continue
            except ConnectionClosedError:
                connection.retire()
                cause = "sent a message of over 32 MiB" if connection.overflowed else "went away"
                raise ToolError(f"The tool's server {cause}. The call may still have taken effect.") from None
            except MCPError as error:
                raise ToolError(f"The tool's server answered: {self._target.hide(str(error))}") from None
            text, files = read_result(result, attachments=self._attachments and not result.is_error)
            if result.is_error:
                raise ToolError(self._target.hide(text))
            return [text, *files] if files else text or "The tool ran, and gave no output."
        raise ToolError("The tool's server keeps dropping the connection, so the tool was not run.")

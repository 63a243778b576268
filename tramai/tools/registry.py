"""The tools that an engine knows by name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from tramai.core.checks import suggest
from tramai.core.errors import ConfigurationError
from tramai.tools.approval import NeedsApproval, check_needs_approval
from tramai.tools.definition import Tool, ToolSource
from tramai.tools.functions import function_tool

Function = TypeVar("Function", bound=Callable[..., Any])


class Toolbox:
    """The engine's side: checks an operation's list of tools, and looks its names up at each call."""

    def __init__(self, tools: Iterable[Callable[..., Any] | ToolSource]) -> None:
        self.named: dict[str, Tool] = {}
        self.sources: dict[str, ToolSource] = {}
        for each in tools:
            entry = each if isinstance(each, ToolSource) else function_tool(each)
            if entry.name in self.named or entry.name in self.sources:
                raise ConfigurationError(f"Two of the engine's tools are named {entry.name!r}. Rename one.")
            if isinstance(entry, ToolSource):
                self.sources[entry.name] = entry
            else:
                self.named[entry.name] = entry

    def check(
        self, listed: Sequence[Any], names: Mapping[str, Any], problems: list[str]
    ) -> tuple[Tool | str, ...]:
        entries: dict[str, Tool | str] = {}
        for position, each in enumerate(listed):
            if each in listed[:position]:
                continue
            try:
                entry = self._entry(each, names)
            except ConfigurationError as error:
                problems.append(str(error))
                continue
            name = entry if isinstance(entry, str) else entry.name
            if entries.setdefault(name, entry) is not entry:
                problems.append(f"Two tools are named {name!r}. Rename one with @tool(name=...).")
        return tuple(entries.values())

    def _entry(self, each: Any, names: Mapping[str, Any]) -> Tool | str:
        if isinstance(each, ToolSource):
            raise ConfigurationError(f'Give {each!r} to the engine in tools=, and list "{each.name}.*" here.')
        if not isinstance(each, str):
            return function_tool(each, names=names)
        server, dot, _ = each.partition(".")
        if each not in self.named and not (dot and server in self.sources) and not self._under(each):
            known = [*self.named, *(f"{name}.*" for name in self.sources)]
            raise ConfigurationError(
                f"The engine has no tool {each!r}. Pass it in tools=, or register it. {suggest(each, known)}"
            )
        return each

    def _under(self, pattern: str) -> list[Tool]:
        """The named tools that "prefix.*" covers. They can stand in for a server, as in a test."""
        if not pattern.endswith(".*"):
            return []
        return [each for name, each in list(self.named.items()) if name.startswith(pattern[:-1])]

    def known(self, entries: Iterable[Tool | str]) -> list[Tool]:
        """The tools of `entries` that need no server to be asked."""
        tools: list[Tool] = []
        for entry in entries:
            if isinstance(entry, Tool):
                tools.append(entry)
            else:
                tools += [self.named[entry]] if entry in self.named else self._under(entry)
        return tools

    def pausing(self, entries: Sequence[Tool | str]) -> list[str]:
        """The names among `entries` that may need approval."""
        names = [each.name for each in self.known(entries) if each.traits.needs_approval]
        for entry in entries:
            source = self.sources.get(entry.partition(".")[0]) if isinstance(entry, str) else None
            if isinstance(entry, str) and source is not None and source._may_pause(entry):
                names.append(entry)
        return names

    async def resolve(self, entries: Iterable[Tool | str]) -> list[Tool]:
        tools: list[Tool] = []
        for entry in entries:
            if isinstance(entry, Tool) or entry in self.named:
                tools.append(entry if isinstance(entry, Tool) else self.named[entry])
                continue
            server, _, name = entry.partition(".")
            if server not in self.sources:
                tools += self._under(entry)
                continue
            offered = await self.sources[server]._tools()
            if name != "*" and entry not in offered:
                raise ConfigurationError(
                    f"The server {server!r} has no tool {name!r}. {suggest(entry, offered)}"
                )
            tools += offered.values() if name == "*" else [offered[entry]]
        return list({each.name: each for each in tools}.values())


class ToolRegistry:
    """`engine.tools`: the tools that operations can list by name.

    `name in engine.tools` says whether a function has that name. An MCP server's tools do not count.

    Example:
        engine.tools.register(count_stock, name="stock")  # now an operation can list tools=["stock"]
    """

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox

    def register(
        self,
        function: Function,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Mapping[str, Any] | None = None,
        needs_approval: NeedsApproval = False,
    ) -> Function:
        """Add a tool, or replace the one of that name for later calls.

        Register a name before creating a service that lists it.

        Args:
            function: A plain or async function, a bound method, a `partial` or a service's method.
            name: What operations list it as. By default its `@tool` name, or else the function's.
            description: What the model is told that it does. By default it comes from the docstring.
            schema: A JSON Schema of an object, in place of the signature. The arguments are validated by it
                and passed as keywords. It needs the `jsonschema` extra.
            needs_approval: Whether a call pauses for a person, as for `@tool`.

        Returns:
            `function` unchanged, so this also works as a decorator.

        Raises:
            ConfigurationError: The function has no name or a parameter that no model could fill, or `schema`
                or `needs_approval` is not valid.
        """
        check_needs_approval(needs_approval)
        made = function_tool(
            function, name=name, description=description, schema=schema, needs_approval=needs_approval
        )
        self._toolbox.named[made.name] = made
        return function

    def __contains__(self, name: object) -> bool:
        return name in self._toolbox.named

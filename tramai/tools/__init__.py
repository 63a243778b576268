"""Functions and MCP servers that a model may call."""

from typing import TYPE_CHECKING

from tramai.core.lazy import exported_on_use

if TYPE_CHECKING:
    from tramai.tools.mcp.source import McpTools
else:
    __getattr__, __dir__ = exported_on_use(globals(), McpTools="tramai.tools.mcp.source")

__all__ = ["McpTools"]

"""Functions and MCP servers that a model may call."""

from tramai.tools.definition import SideEffect, ToolContext, ToolError, tool
from tramai.tools.mcp.source import McpTools

__all__ = ["McpTools", "SideEffect", "ToolContext", "ToolError", "tool"]

"""Functions and MCP servers that a model may call."""

from tramai.tools.definition import SideEffect, ToolContext, ToolError, tool

__all__ = ["SideEffect", "ToolContext", "ToolError", "tool"]

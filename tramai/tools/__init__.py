"""Functions and MCP servers that a model may call."""

from tramai.tools.mcp.source import McpTools

__all__ = ["McpTools"]

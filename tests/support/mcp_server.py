"""An MCP server with awkward tools: `mcp_server.py JOURNAL [PORT]`. MODE in the environment adds faults."""

import os
import sys
import time

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

MODE = os.environ.get("MODE", "")
NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
ODD_NAMES = ["files.read", "files/read", "files_read", "naïve tool", "x" * 128]
PLAIN = ["pid", "fail", "raise", "hang", "freeze", "mixed", "data", "nothing", *ODD_NAMES]
SAFE = types.ToolAnnotations(read_only_hint=True, idempotent_hint=True)
TOOLS = [
    types.Tool(name="add", description="Add.", input_schema={**NUMBERS, "required": ["a", "b"]}),
    types.Tool(name="broken", input_schema={"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}),
    types.Tool(name="die", input_schema={"type": "object"}, annotations=SAFE),
    *(types.Tool(name=name, input_schema={"type": "object"}) for name in PLAIN),
]


def note(event):
    with open(sys.argv[1], "a", encoding="utf-8") as journal:
        journal.write(f"{os.getpid()} {event}\n")


def text(value):
    return types.TextContent(text=str(value))


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    more = start + 3 < len(TOOLS) or MODE == "endless"
    return types.ListToolsResult(tools=TOOLS[start : start + 3], next_cursor=str(start + 3) if more else None)


async def call_tool(context, params):
    note(params.name)
    match params.name:
        case "add":
            total = params.arguments["a"] + params.arguments["b"]
            return types.CallToolResult(content=[text(total)], structured_content={"result": total})
        case "pid":
            return types.CallToolResult(content=[text(os.getpid())])
        case "fail":
            return types.CallToolResult(content=[text(f"Bad key {os.environ.get('KEY')}.")], is_error=True)
        case "raise":
            raise MCPError(code=types.INVALID_PARAMS, message="Not today.")
        case "die":
            os._exit(1)
        case "hang":
            await anyio.sleep_forever()
        case "freeze":
            time.sleep(100)  # noqa: ASYNC251
        case "data":
            return types.CallToolResult(content=[text("Found one.")], structured_content={"city": "Köln"})
        case "nothing":
            return types.CallToolResult(content=[])
        case "mixed":
            notes = types.TextResourceContents(uri="file:///a.txt", text="Notes")
            return types.CallToolResult(
                content=[
                    types.ImageContent(data="AAAA", mime_type="image/png"),
                    types.EmbeddedResource(resource=notes),
                    types.ResourceLink(name="b", uri="file:///b.txt"),
                ]
            )
    return types.CallToolResult(content=[text(params.name)])


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def over_stdio():
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


def over_http(port):
    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        headers, status = dict(scope.get("headers", ())), None
        if headers and headers.get(b"authorization") != b"Bearer right-token":
            status = 401
        elif MODE == "sessions" and headers.get(b"mcp-method") == b"server/discover":
            status = 400  # as a server does that knows only the handshake
        if status is None:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": status})
        await send({"type": "http.response.body", "body": headers.get(b"authorization", b"")})

    uvicorn.run(guarded, host="127.0.0.1", port=port, log_level="critical")


if __name__ == "__main__":
    note("started")
    if sys.argv[2:]:
        over_http(int(sys.argv[2]))
    else:
        anyio.run(over_stdio)
        if MODE == "lingering":
            time.sleep(100)

"""What the model gets of an MCP result, and how large one may be."""

import base64
import json
import sys

import pytest

from tests.support.services import Desk
from tramai import Document, Image, TramaiEngine, with_options
from tramai.testing import FakeProvider, tool_call
from tramai.tools import McpTools
from tramai.tools.mcp.results import read_result

types = pytest.importorskip("mcp.types")

PNG, PDF = b"\x89PNG\r\n\x1a\n" + bytes(40), b"%PDF-1.7" + bytes(40)
LETTER = "Dear customer,\nyour order has left."
TEXT = {"type": "text", "text": LETTER}
IMAGE = {"type": "image", "data": base64.b64encode(PNG).decode(), "mimeType": "image/png"}
FILE = {"uri": "file:///a.pdf", "mimeType": "application/pdf", "blob": base64.b64encode(PDF).decode()}
SERVER = """
import json, sys

info = {"name": "shop", "version": "1"}
for line in sys.stdin:
    message = json.loads(line)
    size = ((message.get("params") or {}).get("arguments") or {}).get("size", 0)
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info},
        "tools/list": {"tools": [{"name": "read", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [json.loads(sys.argv[1])], "_meta": {"padding": "x" * size}},
    }.get(message["method"])
    if "id" in message:
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "No such method."}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""


def read(content, structured=None, **options):
    result = types.CallToolResult.model_validate({"content": content, "structuredContent": structured})
    return read_result(result, **options)


@pytest.mark.parametrize(
    "structured",
    [{"content": LETTER}, {"content": [TEXT]}, {"result": [LETTER]}, {"body": LETTER, "lines": 2}],
)
def test_text_that_is_repeated_as_structured_content_is_sent_once(structured):
    text, _ = read([TEXT], structured)
    assert text.count("order has left") == 1 and ("lines" in text) == ("lines" in structured)


def test_structured_content_that_says_more_is_sent_too():
    assert read([TEXT], {"id": 7})[0] == LETTER + '\n{"id":7}'


@pytest.mark.parametrize("content", [[IMAGE], [], [{"type": "text", "text": json.dumps(IMAGE)}]])
def test_binary_data_is_never_sent_as_text(content):
    text, files = read(content, {"content": [IMAGE], "file": FILE, "pages": 3})
    assert IMAGE["data"] not in text and FILE["blob"] not in text and '"pages":3' in text and not files


def texts(*parts):
    return [{"type": "text", "text": each} for each in parts]


@pytest.mark.parametrize(
    ("content", "structured"),
    [
        (texts("5", "done"), {"balance": 5}),
        (texts("true"), {"result": 1}),
        (texts("a", "b"), {"result": ["a", "b", "a"]}),
    ],
)
def test_structured_content_that_only_resembles_the_text_is_not_lost(content, structured):
    assert json.loads(read(content, structured)[0].splitlines()[-1]) == structured


def test_a_number_is_sent_once_with_the_key_that_names_it():
    assert read(texts("5"), {"balance": 5})[0] == '{"balance":5}'
    assert read(texts("5"), {"result": 5})[0] == "5"


def test_a_resource_that_is_repeated_as_structured_content_is_sent_once():
    resource = {"type": "resource", "resource": {"uri": "file:///a.txt", "text": LETTER}}
    assert read([resource], {"path": "a.txt", "text": LETTER})[0].count("order has left") == 1


def test_a_long_list_is_sent_once():
    rows = [{"id": number} for number in range(5000)]
    parts = list(map(json.dumps, rows))
    assert read(texts(*parts), {"result": rows})[0].splitlines() == parts


def test_binary_data_in_json_text_is_left_out_but_a_hash_is_not():
    entry = {"uri": "git:///a", "blob": "3b18e512dba79e4c8300dd08aeb37f8e728b8dad"}
    text, _ = read(texts(json.dumps([IMAGE, entry])))
    assert IMAGE["data"] not in text and entry["blob"] in text


def test_only_what_a_model_takes_is_attached():
    sound = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
    text, files = read([IMAGE, {"type": "resource", "resource": FILE}, sound], attachments=True)
    assert files == [Image.from_bytes(PNG), Document.from_bytes(PDF)]
    assert text.count("attached]") == 2 and text.endswith("[audio (audio/wav), not shown]")


def test_a_message_over_the_limit_fails_one_call_and_the_next_gets_its_image(monkeypatch):
    monkeypatch.setattr("tramai.tools.mcp.limits.MAX_MESSAGE", 200_000)
    server = McpTools("shop", command=[sys.executable, "-c", SERVER, json.dumps(IMAGE)], attachments=True)
    provider = FakeProvider(
        [*(tool_call("shop_read", size=n) for n in (150_000, 150_001, 250_000, 0)), "Done."]
    )
    with TramaiEngine(provider, tools=[server]) as engine:
        with_options(engine.create(Desk), tools=["shop.*"]).say("Read.")
    results = [each for each in provider.requests[-1].messages if each.role == "tool"]
    assert [len(each.attachments) for each in results] == [1, 1, 0, 1]
    assert results[2].is_error and "MiB" in results[2].content


def test_a_message_over_http_has_the_same_limit(monkeypatch):
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    from threading import Thread

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            size = ((message.get("params") or {}).get("arguments") or {}).get("size", 0)
            info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}
            result = {
                "initialize": {"protocolVersion": "2025-11-25", **info},
                "tools/list": {"tools": [{"name": "read", "inputSchema": {"type": "object"}}]},
                "tools/call": {"content": [TEXT], "_meta": {"padding": "x" * size}},
            }.get(message["method"])
            reply = {"result": result} if result else {"error": {"code": -32601, "message": "No."}}
            body = json.dumps({"jsonrpc": "2.0", "id": message.get("id"), **reply})
            as_event = size > 2**20
            self.send_response(200 if "id" in message else 202)
            self.send_header("Content-Type", "text/event-stream" if as_event else "application/json")
            self.end_headers()
            self.wfile.write((f"data: {body}\n\n" if as_event else body).encode())

        def log_message(self, *_): ...

    monkeypatch.setattr("tramai.tools.mcp.limits.MAX_MESSAGE", 10_000)
    provider = FakeProvider([*(tool_call("shop_read", size=n) for n in (20_000, 0, 2**21)), "Done."])
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr("tramai.tools.mcp.client.MAX_MESSAGE", 2**22)
        with TramaiEngine(
            provider, tools=[McpTools("shop", url=f"http://127.0.0.1:{http.server_port}")]
        ) as engine:
            with_options(engine.create(Desk), tools=["shop.*"]).say("Read.")
        http.shutdown()
    large, *others = [each.content for each in provider.requests[-1].messages if each.role == "tool"]
    assert "MiB" in large and others == [LETTER, LETTER]

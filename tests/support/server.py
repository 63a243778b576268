"""A scriptable HTTP server on a loopback socket, in a thread of its own.

    with Server([error(503), chat("Hello")]) as server:
        provider = OpenAIProvider(base_url=server.url)
        ...
        assert server.requests[0].json["model"] == "m"

`Server(replies)` takes a list, one reply for every request, or a function (plain or async) of the request.
A reply is a `Reply`, or text, which is answered in the format that the request asks for.
"""

import asyncio
import contextlib
import inspect
import json
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

HANG = object()  # as a reply or a part: send no more, until the client leaves
DROP = object()  # as a reply or a part: close the connection


@dataclass
class Request:
    method: str
    path: str
    headers: dict  # names in lower case
    body: bytes
    time: float = field(default_factory=time.monotonic)

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    """`body` is bytes, text or JSON. With `parts` the body is streamed instead.

    A part is bytes or text to send, seconds to pause, a `threading.Event` to wait for, `HANG` or `DROP`.
    `before` is such a part too, and comes before the headers.
    """

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    parts: Iterable | None = None
    before: object = None


class Server:
    """`connections` counts the open connections, and `accepted` all that there have been."""

    def __init__(self, replies="ok"):
        self.replies = list(replies) if isinstance(replies, list | tuple) else replies
        self.requests = []
        self.props = Reply(status=404)
        self.accepted = 0
        self.in_flight = 0
        self.most_in_flight = 0
        self._open = set()
        self._failures = []

    @property
    def connections(self):
        return len(self._open)

    def wait_until(self, condition, timeout=5):
        """Block until `condition()` holds. In async tests, use `until`."""
        end = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < end, "the condition never held"
            time.sleep(0.002)

    async def until(self, condition, timeout=5):
        await asyncio.to_thread(self.wait_until, condition, timeout)

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)), daemon=True)
        self._thread.start()
        assert ready.wait(10)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(10)
        if self._failures:
            raise self._failures[0]

    async def _serve(self, ready):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        listener = await asyncio.start_server(self._connection, "127.0.0.1", 0, backlog=2048)
        self.port = listener.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        ready.set()
        await self._stop.wait()
        # Connections that were just accepted take a few turns of the loop to reach `_open`.
        self._loop.remove_reader(listener.sockets[0].fileno())
        for _ in range(5):
            await asyncio.sleep(0)
        listener.close()
        for writer in list(self._open):
            writer.transport.abort()
        while self._open:  # noqa: ASYNC110
            await asyncio.sleep(0.001)

    async def _connection(self, reader, writer):
        """Keep reading while a reply is sent, so that a client that leaves is noticed at once."""
        self._open.add(writer)
        self.accepted += 1
        answering = None
        try:
            with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
                    headers = {k.lower(): v.strip() for k, _, v in (each.partition(":") for each in lines)}
                    body = await reader.readexactly(int(headers.get("content-length", 0)))
                    request = Request(*line.split()[:2], headers, body)
                    if request.method == "GET" and request.path.endswith("/props"):  # Is it llama-server?
                        await _send(self.props, writer)
                        continue
                    self.requests.append(request)
                    answering = asyncio.create_task(self._answer(request, writer))
        finally:
            if answering:
                answering.cancel()
            writer.transport.abort()
            self._open.discard(writer)

    async def _answer(self, request, writer):
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await _send(await self._choose(request), writer)
        except ConnectionError:
            writer.close()
        except Exception as failure:
            self._failures.append(failure)
            writer.close()
        finally:
            self.in_flight -= 1

    async def _choose(self, request):
        reply = self.replies
        if isinstance(reply, list):
            assert reply, f"the server has no reply left for request {len(self.requests)}"
            reply = reply.pop(0)
        if callable(reply):
            reply = reply(request)
        if inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, str):
            return answer(request, reply)
        return reply if isinstance(reply, Reply) else Reply(before=reply)


async def _send(reply, writer):
    await _act(reply.before)
    streamed = reply.parts is not None
    body = _bytes(reply.body)
    headers = {"content-type": "text/event-stream" if streamed else "application/json"}
    headers |= {"transfer-encoding": "chunked"} if streamed else {"content-length": len(body)}
    headers |= {name.lower(): value for name, value in reply.headers.items()}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    writer.write(f"HTTP/1.1 {reply.status} Reply\r\n{head}\r\n".encode() + body)
    for part in reply.parts or ():
        if not isinstance(part, str | bytes):
            await _act(part)
        elif data := _bytes(part):
            writer.write(b"%x\r\n%s\r\n" % (len(data), data))
            await writer.drain()
    if streamed:
        writer.write(b"0\r\n\r\n")


async def _act(part):
    if part is DROP:
        raise ConnectionError
    if part is HANG:
        await asyncio.Future()
    elif isinstance(part, threading.Event):
        while not part.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.002)
    elif part is not None:
        await asyncio.sleep(part)


def _bytes(value):
    if isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


# Builders. `calls` are (id, name, JSON text), `usage` is (input, output) or None, and `finish` is the
# vendor's own word. A stream's pieces may include pauses, gates, HANG, DROP, and bytes to send as they are;
# `end=False` leaves out all that follows them.


def sse(data):
    """One event, as bytes."""
    name = f"event: {data['type']}\n" if isinstance(data, dict) and "type" in data else ""
    return (
        f"{name}data: {data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)}\n\n".encode()
    )


def error(status, message="It failed.", *, headers=None, **fields):
    return Reply({"error": {"message": message, **fields}}, status, headers or {})


def answer(request, text="", **options):
    """A reply in the format that `request` asks for, streamed if it asks for that."""
    plain, streamed = {
        "responses": (responses, responses_stream),
        "messages": (messages, messages_stream),
    }.get(request.path.partition("?")[0].rpartition("/")[2], (chat, chat_stream))
    return streamed([text], **options) if request.json.get("stream") else plain(text, **options)


def chat(text="", *, calls=(), finish=None, usage=(10, 5)):
    message = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id, name, arguments in calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": finish or ("tool_calls" if calls else "stop")}
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    return Reply({"id": "c", "object": "chat.completion", "choices": [choice], "usage": counts})


def chat_chunk(delta, finish=None):
    return sse({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def chat_stream(pieces=(), *, end=True, **options):
    whole = chat(**options).body
    (choice,) = whole["choices"]
    parts = [chat_chunk({"content": piece}) if isinstance(piece, str) else piece for piece in pieces]
    if end:
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            parts.append(chat_chunk({"tool_calls": [{"index": index, **call}]}))
        parts += [chat_chunk({}, choice["finish_reason"]), sse({**whole, "choices": []}), sse("[DONE]")]
    return Reply(parts=parts)


def responses(text="", *, calls=(), finish=None, usage=(10, 5)):
    """`finish` is the reason for which the reply is incomplete."""
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [
        {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
    ]
    output = output if text else []
    output += [{"type": "function_call", "call_id": i, "name": n, "arguments": a} for i, n, a in calls]
    body = {
        "id": "r",
        "object": "response",
        "status": "incomplete" if finish else "completed",
        "output": output,
    }
    body["incomplete_details"] = finish and {"reason": finish}
    return Reply(body | {"usage": usage and {"input_tokens": usage[0], "output_tokens": usage[1]}})


def responses_stream(pieces=(), *, end=True, **options):
    whole = responses("".join(piece for piece in pieces if isinstance(piece, str)), **options).body
    parts = [
        sse({"type": "response.output_text.delta", "delta": p}) if isinstance(p, str) else p for p in pieces
    ]
    if end:
        parts += [sse({"type": "response.output_item.done", "item": item}) for item in whole["output"]]
        parts.append(sse({"type": f"response.{whole['status']}", "response": whole}))
    return Reply(parts=parts)


def messages(text="", *, calls=(), finish=None, usage=(10, 5)):
    content = [{"type": "text", "text": text}] if text else []
    content += [{"type": "tool_use", "id": i, "name": n, "input": json.loads(a)} for i, n, a in calls]
    body = {"id": "m", "type": "message", "role": "assistant", "content": content}
    body["stop_reason"] = finish or ("tool_use" if calls else "end_turn")
    return Reply(body | {"usage": usage and {"input_tokens": usage[0], "output_tokens": usage[1]}})


def messages_stream(pieces=(), *, end=True, **options):
    def start(index, block):
        return sse({"type": "content_block_start", "index": index, "content_block": block})

    def delta(index, **fields):
        return sse({"type": "content_block_delta", "index": index, "delta": fields})

    whole = messages(**options).body
    parts = [sse({"type": "message_start", "message": {**whole, "content": [], "stop_reason": None}})]
    parts.append(start(0, {"type": "text", "text": ""}))
    parts += [delta(0, type="text_delta", text=p) if isinstance(p, str) else p for p in pieces]
    if end:
        parts.append(sse({"type": "content_block_stop", "index": 0}))
        for index, block in enumerate(whole["content"], 1):
            parts.append(start(index, {**block, "input": {}}))
            parts.append(delta(index, type="input_json_delta", partial_json=json.dumps(block["input"])))
            parts.append(sse({"type": "content_block_stop", "index": index}))
        last = {
            "type": "message_delta",
            "delta": {"stop_reason": whole["stop_reason"]},
            "usage": whole["usage"],
        }
        parts += [sse(last), sse({"type": "message_stop"})]
    return Reply(parts=parts)

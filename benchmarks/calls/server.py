"""A Chat Completions server on loopback. It prints its port, and ends when its input closes."""

import asyncio
import json
import re
import sys
import time

from benchmarks.calls.workload import CROWD, MODEL, PIECE, answer

_QUESTION = re.compile(rb"Request (\w+)/(\d+)/(paced|burst)")
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_STREAM = re.compile(rb'"stream": *true')
_HEAD = b"HTTP/1.1 200 OK\r\nserver: benchmark\r\nx-request-id: req_1\r\ncontent-type: %s\r\n%s\r\n\r\n"
_PAUSE = 0.0003
_LONGEST_HOLD = 2.0  # for a client whose pool is smaller than the crowd


def _payload(kind, choices, **more):
    fields = {"id": "chatcmpl-1", "object": kind, "created": 1_700_000_000, "model": MODEL}
    return json.dumps({**fields, "choices": choices, **more}, separators=(",", ":")).encode()


def _usage(text):
    written = len(text) // PIECE
    return {"prompt_tokens": 40, "completion_tokens": written, "total_tokens": 40 + written}


def _whole(text):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    body = _payload("chat.completion", [choice], usage=_usage(text))
    return _HEAD % (b"application/json", b"content-length: %d" % len(body)) + body


def _parts(text):
    """A streamed response, with each event in an HTTP chunk of its own."""

    def event(delta, reason=None):
        return _payload("chat.completion.chunk", [{"index": 0, "delta": delta, "finish_reason": reason}])

    events = [
        event({"role": "assistant", "content": ""}),
        *(event({"content": text[start : start + PIECE]}) for start in range(0, len(text), PIECE)),
        event({}, "stop"),
        _payload("chat.completion.chunk", [], usage=_usage(text)),
        b"[DONE]",
    ]
    parts = [b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data) for data in events]
    parts[0] = _HEAD % (b"text/event-stream", b"transfer-encoding: chunked") + parts[0]
    parts[-1] += b"0\r\n\r\n"
    return parts


class Crowd:
    """Holds requests until all are in, so that they are truly in flight together."""

    def __init__(self):
        self._count, self._full = 0, asyncio.Event()

    async def wait(self):
        full = self._full
        self._count += 1
        if self._count == 1:
            self._timer = asyncio.get_running_loop().call_later(_LONGEST_HOLD, self._release)
        elif self._count == CROWD:
            self._release()
        await full.wait()

    def _release(self):
        self._timer.cancel()
        self._full.set()
        self._count, self._full = 0, asyncio.Event()


async def _reply(body, writer, crowd):
    kind, number, pace = (part.decode() for part in _QUESTION.search(body).groups())
    value = answer(kind, int(number))
    text = value if isinstance(value, str) else json.dumps(value)
    if kind == "held":
        await crowd.wait()
    if not _STREAM.search(body):
        writer.write(_whole(text))
    elif pace == "burst":
        writer.write(b"".join(_parts(text)))
    else:
        for part in _parts(text):
            writer.write(part)
            time.sleep(_PAUSE)  # noqa: ASYNC251 - the loop cannot sleep less than a millisecond


async def main():
    crowd = Crowd()

    async def serve(reader, writer):
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                await _reply(await reader.readexactly(int(_LENGTH.search(head)[1])), writer, crowd)
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            pass
        finally:
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=2 * CROWD)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)
    server.close()


if __name__ == "__main__":
    asyncio.run(main())

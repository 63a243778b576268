"""Bedrock's binary frames, from bytes cut anywhere."""

from typing import Any

from pydantic_core import to_json

from tramai.providers.http.transport import MAX_BODY

_LENGTH_BYTES = 4
_SHORTEST = 16  # a frame's two lengths and two checksums
_DAMAGED = b"a damaged frame"  # no JSON, so the stream fails there, after the events before it


class FrameParser:
    """Gives each frame as JSON: `{kind: payload}`. The kind of a failure ends in "Exception"."""

    def __init__(self) -> None:
        self._bytes = bytearray()
        self._has_frames = False
        self._is_plain = False  # the server answered in one piece, which the reader of bodies takes

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._is_plain:
            return []
        self._bytes += chunk
        events: list[bytes] = []
        while len(self._bytes) >= _LENGTH_BYTES:
            length = int.from_bytes(self._bytes[:_LENGTH_BYTES])
            if not _SHORTEST <= length <= MAX_BODY:
                self._is_plain = not self._has_frames
                return [*events, _DAMAGED] if self._has_frames else []
            if len(self._bytes) < length:  # botocore would copy its buffer for each further read
                break
            events.append(_event(bytes(self._bytes[:length])))
            del self._bytes[:length]
            self._has_frames = True
        return events

    def finish(self) -> list[bytes]:
        return []


def _event(frame: bytes) -> bytes:
    from botocore.eventstream import EventStreamBuffer, ParserError

    buffer = EventStreamBuffer()
    buffer.add_data(frame)
    try:
        message = buffer.next()
    except (ParserError, StopIteration, LookupError, ValueError):
        return _DAMAGED
    headers: Any = message.headers
    if headers.get(":message-type", "event") == "event":
        return b"{%s:%s}" % (to_json(headers.get(":event-type", "")), message.payload or b"{}")
    kind = headers.get(":exception-type") or headers.get(":error-code") or ""
    said = message.payload or to_json({"message": headers.get(":error-message", "")})
    return b"{%s:%s}" % (to_json(kind if kind.endswith("Exception") else f"{kind}Exception"), said)

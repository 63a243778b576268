"""Server-sent events, from bytes cut anywhere."""

from tramai.providers.http.transport import MAX_BODY, too_large

_DATA_FIELD = (b"data:", b"\xef\xbb\xbfdata:")  # a stream may open with a byte order mark
_LINE_OVERHEAD = 64  # bytes that holding a line costs, beside its text


class EventParser:
    """Works on bytes, so that U+2028 ends no line and a character may span two reads."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._after_return = False
        self._is_error = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that `chunk` completes. That of an `error` event is put under "error"."""
        if not chunk:
            return []
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = chunk.split(b"\n")
        rest = lines.pop()
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest

        events = []
        data, size = self._data, self._size
        for line in lines:
            if not line:
                if size > MAX_BODY:
                    break
                if event := b"\n".join(data).strip():
                    events.append(b'{"error":%s}' % event if self._is_error else event)
                data.clear()
                size, self._is_error = 0, False
            elif line.startswith(_DATA_FIELD):
                data.append(line.partition(b":")[2])
                size += len(line) + _LINE_OVERHEAD
            elif line in (b"event: error", b"event:error"):
                self._is_error = True
        self._size = size
        if size + len(self._line) > MAX_BODY:
            raise too_large("An event of the stream", MAX_BODY)
        return events

    def finish(self) -> list[bytes]:
        """The last event may lack its blank line."""
        return self.feed(b"\n\n")

"""Growing text, as it is written and with its JSON escapes read."""

import io
import json
import re
from bisect import bisect_left, bisect_right

Span = tuple[int, int]

_ESCAPE = re.compile(r'\\(?:u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|u[0-9a-fA-F]{4}|["\\/bfnrt])')
_LONGEST_ESCAPE = 12  # a surrogate pair


class Tape:
    """A string that can be added to without being copied."""

    def __init__(self) -> None:
        self._buffer = io.StringIO(newline="")
        self.end = 0

    def add(self, text: str) -> None:
        self._buffer.seek(self.end)
        self.end += self._buffer.write(text)

    def read(self, start: int, end: int) -> str:
        self._buffer.seek(start)
        return self._buffer.read(end - start)


class Text:
    """Both readings, and the way between their positions. `raw` never ends inside an escape."""

    def __init__(self) -> None:
        self.raw, self.decoded = Tape(), Tape()
        self._held = ""
        # Where each escape lies in `raw`, and where it ends in `decoded`, after an empty one at the start.
        self._starts, self._ends, self._decoded_ends = [0], [0], [0]

    def add(self, piece: str, final: bool) -> None:
        text, at = self._held + piece, 0
        limit = len(text) if final else len(text) - _LONGEST_ESCAPE
        for escape in _ESCAPE.finditer(text):
            if escape.start() >= limit:
                break
            self.decoded.add(text[at : escape.start()] + json.loads(f'"{escape[0]}"'))
            at = escape.end()
            self._starts.append(self.raw.end + escape.start())
            self._ends.append(self.raw.end + at)
            self._decoded_ends.append(self.decoded.end)
        limit = max(limit, at)
        self.decoded.add(text[at:limit])
        self.raw.add(text[:limit])
        self._held = text[limit:]

    def to_raw(self, position: int) -> int:
        last = bisect_right(self._decoded_ends, position) - 1
        return self._ends[last] + position - self._decoded_ends[last]

    def to_decoded(self, position: int) -> int:
        last = bisect_right(self._ends, position) - 1
        return self._decoded_ends[last] + position - self._ends[last]

    def whole_escapes(self, start: int, end: int) -> Span:
        """A span of `raw`, less the escapes that it only partly covers."""
        first, last = (bisect_left(self._starts, position, 1) - 1 for position in (start, end))
        return max(start, self._ends[first]), self._starts[last] if end < self._ends[last] else end

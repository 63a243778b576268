"""Where growing text holds JSON objects and arrays, and where their strings and numbers lie."""

import re
import sys
from bisect import bisect_right
from dataclasses import dataclass
from operator import attrgetter

from tramai.redaction.text import Tape

OPEN = sys.maxsize

_OPENING = re.compile(r"[\[{]")
_TOKEN = re.compile(r'\s*+([\[\]{},:"]|[^\s\[\]{},:"]+)?')
_STRING = re.compile(r'(?:[^"\\\n]+|\\.)*+')
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_WORDS = frozenset({"true", "false", "null", "NaN", "Infinity", "-Infinity"})
_LONGEST_WORD = 1000  # an unfinished word is read again with each piece


@dataclass(slots=True)
class Part:
    start: int
    end: int = OPEN
    is_number: bool = False
    is_key: bool = False


def touching(parts: list[Part], start: int, end: int) -> list[Part]:
    first = last = bisect_right(parts, start, key=attrgetter("end"))
    while last < len(parts) and parts[last].start < end:
        last += 1
    return parts[first:last]


class Outline:
    """A region is JSON from its bracket until that closes, or until something comes that JSON cannot have.

    `values` are the numbers, and the strings without their quotes. All before `settled` has been read.
    """

    def __init__(self, tape: Tape, is_json: bool) -> None:
        self._tape, self._is_json = tape, is_json
        self.regions = [Part(0)] if is_json else []
        self.values: list[Part] = []
        self.settled = 0
        self._depth = int(is_json)
        self._in_string = self._after_value = False

    def advance(self, final: bool) -> None:
        base, at = self.settled, 0
        text = self._tape.read(base, self._tape.end)
        while at < len(text):
            step = self._string if self._in_string else self._token if self._depth else self._prose
            if (reached := step(text, base, at, final)) is None:
                break
            at = reached
        self.settled = base + at
        if final and self._in_string:
            self.values[-1].end = self.settled

    def _prose(self, text: str, base: int, at: int, final: bool) -> int:
        if (opening := _OPENING.search(text, at)) is None:
            return len(text)
        self.regions.append(Part(base + opening.start()))
        self._depth, self._after_value = 1, False
        return opening.end()

    def _string(self, text: str, base: int, at: int, final: bool) -> int | None:
        if (body := _STRING.match(text, at)) and body.end() > at:
            return body.end()
        if text[at] == "\\" and at + 1 == len(text) and not final:
            return None
        self.values[-1].end, self._in_string = base + at, False
        return at + 1 if text[at] == '"' else self._leave(base, at)

    def _token(self, text: str, base: int, at: int, final: bool) -> int | None:
        match = _TOKEN.match(text, at)
        if match is None or match[1] is None:
            return len(text)
        token, (start, end) = match[1], match.span(1)
        if start > at:
            return start
        if token in (",", ":"):
            if token == ":" and self._after_value and self.values:
                self.values[-1].is_key = True
            self._after_value = False
        elif token in ("]", "}"):
            self._depth, self._after_value = self._depth - 1, True
            if not self._depth:
                return self._leave(base, end)
        elif self._after_value or (len(token) > _LONGEST_WORD and not self._is_json):
            return self._leave(base, start)
        elif token in ("[", "{"):
            self._depth += 1
        elif token == '"':
            self.values.append(Part(base + end))
            self._in_string = self._after_value = True
        elif end == len(text) and not final:
            return None
        elif _NUMBER.fullmatch(token):
            self.values.append(Part(base + start, base + end, is_number=True))
            self._after_value = True
        elif token not in _WORDS:
            return self._leave(base, start)
        return end

    def _leave(self, base: int, at: int) -> int:
        self.regions[-1].end, self._depth = base + at, 0
        return at

"""Redacts one text, whole or piece by piece.

Nothing says whether a text is JSON, so it is searched three ways: as written, with its escapes read, and
each JSON string or number alone. Where the third finds a match it overrules the others, so that a greedy
pattern such as `key=\\S+` stops at the end of its string.
"""

import json
import re
from collections.abc import Iterator

from tramai.redaction.finder import Finder
from tramai.redaction.outline import OPEN, Outline, Part, touching
from tramai.redaction.text import Span, Text


class Editor:
    """With `is_json`, the text is valid JSON that comes in one piece, and it stays valid in every case."""

    def __init__(self, pattern: re.Pattern[str], replacement: str, max_length: int, is_json: bool) -> None:
        self._pattern, self._replacement, self._max_length = pattern, replacement, max_length
        self._quoted = json.dumps(replacement, ensure_ascii=False)
        self._is_json = is_json
        self._text = Text()
        self._outline = Outline(self._text.raw, is_json)
        self._as_written = Finder(pattern, max_length, self._text.raw)
        self._as_read = Finder(pattern, max_length, self._text.decoded)
        self._in_value: Finder | None = None
        self._searched = 0  # how many of the outline's values
        self._value_matches: list[Part] = []
        self._pending: list[Span] = []
        self._settled = self._emitted = 0

    def feed(self, piece: str, *, final: bool = False) -> str:
        """The further output that no later piece can change."""
        self._text.add(piece, final)
        self._outline.advance(final)
        settled = min(self._search_text(final), self._search_values(), self._outline.settled)
        if settled == self._settled:
            return ""
        self._settled = cut = settled
        # Spans and numbers go out whole. From the right, as each move of the cut may land in another.
        self._pending.sort()
        ready = len(self._pending)
        cut = self._before_number(cut)
        for index in reversed(range(ready)):
            if self._pending[index][1] > cut:
                cut, ready = self._before_number(min(cut, self._pending[index][0])), index
        spans, self._pending = self._pending[:ready], self._pending[ready:]
        return "".join(self._emit(spans, cut))

    def _search_text(self, final: bool) -> int:
        text = self._text
        spans = [text.whole_escapes(*span) for span in self._as_written.find(text.raw.end, final)]
        self._pending += [(start, end) for start, end in spans if start < end]
        if final and text.decoded.end == text.raw.end and not self._as_read.settled and not self._settled:
            return text.raw.end  # a whole text with no escapes has only one reading
        self._pending += self._in_raw(self._as_read.find(text.decoded.end, final))
        return min(self._as_written.settled, text.to_raw(self._as_read.settled))

    def _search_values(self) -> int:
        text, values = self._text, self._outline.values
        while self._searched < len(values):
            value = values[self._searched]
            finder = self._in_value or Finder(
                self._pattern, self._max_length, text.decoded, text.to_decoded(value.start)
            )
            end = text.to_decoded(min(value.end, self._outline.settled))
            spans = self._in_raw(finder.find(end, value.end != OPEN))
            self._pending += spans
            self._value_matches += [Part(*span) for span in spans]
            if value.end == OPEN:
                self._in_value = finder
                return text.to_raw(finder.settled)
            self._in_value, self._searched = None, self._searched + 1
        return text.raw.end

    def _in_raw(self, spans: list[Span]) -> list[Span]:
        return [(self._text.to_raw(start), self._text.to_raw(end)) for start, end in spans]

    def _before_number(self, position: int) -> int:
        around = touching(self._outline.values, position, position)
        return around[0].start if around and around[0].is_number else position

    def _emit(self, spans: list[Span], cut: int) -> Iterator[str]:
        for start, end, replacement in sorted(edit for span in spans for edit in self._edits(*span)):
            if start >= self._emitted:  # else it overlaps the last, and both become one
                yield self._text.raw.read(self._emitted, start) + replacement
            self._emitted = max(self._emitted, end)
        yield self._text.raw.read(self._emitted, cut)
        self._emitted = cut

    def _edits(self, start: int, end: int) -> Iterator[tuple[int, int, str]]:
        found = touching(self._value_matches, start, end)
        if found and (found[0].start, found[0].end) != (start, end):
            for region in [*touching(self._outline.regions, start, end), Part(end)]:
                if start < region.start:  # overruled only as far as it lies in JSON
                    yield start, region.start, self._replacement
                start = region.end
            return
        values = touching(self._outline.values, start, end)
        if not values or start < values[0].start or values[0].end < end:
            if not self._is_json:
                yield start, end, self._replacement
                return
            values = [value for value in values if not value.is_key] or values
        for value in values:
            if value.is_number:
                yield value.start, value.end, self._quoted
            else:
                yield max(start, value.start), min(end, value.end), self._quoted[1:-1]

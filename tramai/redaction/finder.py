"""Finds in growing text the matches that `finditer` would find in all of it."""

import re

from tramai.redaction.text import Span, Tape


class Finder:
    """Searches `tape` as if it began at `start`. No match that is yet to come starts before `settled`."""

    def __init__(self, pattern: re.Pattern[str], max_length: int, tape: Tape, start: int = 0) -> None:
        self._pattern, self._tape = pattern, tape
        self._margin = max_length + 2  # `$` looks at two more characters
        self._start = self._next_try = self.settled = start

    def find(self, end: int, final: bool) -> list[Span]:
        """The new matches before `end` that no later text can change."""
        if not final and end < max(self._next_try, self.settled + self._margin):
            return []
        base = max(self._start, self.settled - self._margin)
        sure = end if final else end - self._margin
        spans = []
        for match in self._pattern.finditer(self._tape.read(base, end), self.settled - base):
            start, stop = base + match.start(), base + match.end()
            if stop > sure:
                sure = min(sure, start)
                break
            if start < stop:
                spans.append((start, stop))
        self.settled = sure
        # An overlong match is held until it ends. Trying only when it has doubled keeps that linear.
        held = end - sure
        self._next_try = end + held if held > 2 * self._margin else end
        return spans

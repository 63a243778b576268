"""Walk a reply once, in pieces or whole, and find the JSON values among its prose and reasoning."""

import re
from dataclasses import dataclass
from typing import Any

from tramai_structured.errors import too_long
from tramai_structured.syntax import Event, ValueReader
from tramai_structured.values import MAX_DEPTH, MAX_LENGTH, decode_at, unfenced

_TAGS = "think|thinking|thought|thoughts|reasoning|reflection|scratchpad"
_MARKS = rf"(?P<tag></?(?:{_TAGS})>|(?-i:\[/?THINK\]))|(?P<unsure>(?:</?[a-z]{{0,10}}|\[/?[THINK]{{0,5}})\Z)"
_ENCODED = r'"(?=[\[{][^"\\\n]*+\\)'  # the quote that opens JSON inside a JSON string
_UNDECIDED = r'"(?:[\[{][^"\\\n]{0,200}+)?\Z'  # the next piece may show that it is such a quote
_PROSE = re.compile(rf"{_MARKS}|(?P<wait>{_UNDECIDED})|(?P<open>[\[{{]|{_ENCODED})|(?P<close>[\]}}])", re.I)
_DEBRIS = re.compile(rf'{_MARKS}|(?P<inner>[\[{{])|(?P<close>[\]}}])|(?P<quote>")', re.I)
_QUOTED = re.compile(r'(?:[^"\\\n]++|\\.)*+', re.DOTALL)
_BRACES = re.compile(r"\{+(?=\{)")
_LEAD = 200


@dataclass(slots=True)
class Span:
    """A value, or the remains of one, and where it lies in the reply."""

    start: int
    end: int
    lead: str  # the prose just before it
    reader: ValueReader
    events: list[Event] | None
    reasoning_end: int  # all before this place is known to be reasoning
    in_brackets: bool
    nested: bool = False  # inside other brackets, so never the answer


class Scanner:
    def __init__(self, *, record: bool = False) -> None:
        self.spans: list[Span] = []
        self.current: Span | None = None  # the value being read
        self.started: list[Span] = []  # with `record`, each value as it begins; the listener clears this
        self.reasoning: list[tuple[int, int]] = []
        self.last_stray_brace = -1  # the place of the last `}` that closed nothing
        self.thinking: re.Pattern[str] | None = None  # finds the tag that ends the open reasoning
        self._record = record
        self._brackets: list[int] = []  # for each bracket open in prose, how many spans came before it
        self._debris = 0  # brackets that a broken value left open
        self._quick_tries = 8  # a failed one takes time in proportion to the whole reply
        self._reasoning_end = 0
        self._in_quote = False
        self._lead = ""
        self._rest = ""
        self._offset = 0

    def feed(self, piece: str, *, last: bool = False) -> None:
        text = self._rest + piece
        if self._offset + len(text) > MAX_LENGTH:
            raise too_long()
        if last:
            text += "\n"  # ends whichever token was waiting for more
        at = 0
        while at < len(text):
            if (span := self.current) is not None:
                at = span.reader.read(text, at)
                if not span.reader.done:
                    break
                self._finish(span, at)
                continue
            step = self._think if self.thinking else self._quoted if self._in_quote else self._prose
            at, waiting = step(text, at)
            if waiting:
                break
        self._rest = text[at:]
        self._offset += at

    def _prose(self, text: str, at: int) -> tuple[int, bool]:
        match = (_DEBRIS if self._debris else _PROSE).search(text, at)
        start = match.start() if match else len(text)
        if start > at:
            self._lead = (self._lead + text[max(at, start - _LEAD) : start])[-_LEAD:]
        if match is None or match.lastgroup in ("unsure", "wait"):
            return start, True
        if match.lastgroup == "open":
            events: list[Event] | None = [] if self._record else None
            place = self._offset + start
            self.current = Span(
                place,
                place,
                self._lead,
                ValueReader(events),
                events,
                self._reasoning_end,
                bool(self._brackets),
            )
            if self._record:
                self.started.append(self.current)
                return start, False
            return self._read_quickly(self.current, text, start), False
        if match.lastgroup == "tag":
            self._tag(match[0], self._offset + start)
            return match.end(), False
        self._lead = match[0]
        if match.lastgroup == "quote":
            self._in_quote = True
        elif match.lastgroup == "inner":
            self._debris += 1
        elif self._debris:
            self._debris -= 1
            self.spans[-1].end = self._offset + match.end()
        elif self._brackets:
            for span in self.spans[self._brackets.pop() :]:
                span.nested = True
        elif match[0] == "}":
            self.last_stray_brace = self._offset + start
        return match.end(), False

    def _read_quickly(self, span: Span, text: str, at: int) -> int:
        """In a whole reply, deal at C speed with standard JSON and with a run of braces."""
        if braces := _BRACES.match(text, at):
            self.current, self._lead = None, "]"
            self._open_brackets(len(braces[0]))
            return braces.end()
        if self._quick_tries:
            try:
                span.reader.value, at = decode_at(text, at)
            except (ValueError, RecursionError):
                self._quick_tries -= 1
            else:
                self._finish(span, at)
        return at

    def _open_brackets(self, count: int) -> None:
        self._brackets += [len(self.spans)] * min(count, MAX_DEPTH - len(self._brackets))

    def _tag(self, tag: str, place: int) -> None:
        if tag[1] == "/":  # the chat template wrote the opening tag, so all so far was reasoning
            self.spans, self._brackets, self._debris, self._lead = [], [], 0, ""
            self._reasoning_end = place + len(tag)
            self.reasoning = [(0, self._reasoning_end)]
        else:
            self.thinking = re.compile(re.escape(f"{tag[0]}/{tag[1:]}"), re.I)
            self.reasoning.append((place, place))

    def _think(self, text: str, at: int) -> tuple[int, bool]:
        assert self.thinking is not None
        match = self.thinking.search(text, at)
        if match is None:
            return max(at, len(text) - len(self.thinking.pattern)), True
        self.thinking = None
        self.reasoning[-1] = (self.reasoning[-1][0], self._offset + match.end())
        return match.end(), False

    def _quoted(self, text: str, at: int) -> tuple[int, bool]:
        match = _QUOTED.match(text, at)
        assert match is not None
        at = match.end()
        if at == len(text) or text[at] == "\\":
            return at, True
        self._in_quote = False
        return at + 1, False

    def _finish(self, span: Span, at: int) -> None:
        self.current = None
        self._lead = "]"
        span.end = self._offset + at
        left_open = len(span.reader.open)
        if left_open and not span.reader.is_data and not _has_numbers(span.reader.value):
            self._open_brackets(left_open)
        else:
            self.spans.append(span)
            self._debris = left_open


def _has_numbers(value: Any) -> bool:
    """Whether a broken list had come further than an interval such as `[0, 1)` does."""
    return isinstance(value, list) and len(value) > 2


def scan(text: str) -> Scanner:
    scanner = Scanner()
    scanner.feed(text, last=True)
    return scanner


def read_alone(text: str) -> Any:
    """The value that fills all of `text`, or None."""
    reader = ValueReader()
    text = unfenced(text).strip()
    whole = reader.read(text, 0) == len(text) and reader.done and not reader.fault
    return reader.value if whole else None

"""Show a streamed reply's JSON as it grows."""

import re
from dataclasses import dataclass
from typing import Any

from tramai_structured.scanner import Scanner, Span
from tramai_structured.shape import Shape, fold
from tramai_structured.strict import StrictForm
from tramai_structured.syntax import Event
from tramai_structured.values import Number
from tramai_structured.wrappers import Wrappers

# A value in the middle of a sentence is more likely a citation or a draft than the answer.
_SET_APART = re.compile(r"(?:\A|[\n:：>]|```\w*)[\s\ufeff]*\Z")


@dataclass(slots=True)
class _Frame:
    """An open container. It holds finished values only, which snapshots share."""

    data: Any
    shape: Shape
    key: str = ""


class Partials:
    """Follows the first value that looks like the answer. Nothing here is validated."""

    def __init__(self, shape: Shape, wrappers: Wrappers, form: StrictForm | None) -> None:
        self._shape = shape
        self._names = wrappers.names | ({fold(form.key)} if form and form.key else set())
        self._null_defaults = form is not None and form.null_defaults
        self._scanner = Scanner(record=True)
        self._span: Span | None = None
        self._frames: list[_Frame] = []
        self._text: list[str] | None = None  # the string being written
        self._whole: Any = None
        self._shown = False  # the value has been recognised as the answer
        self._shown_at = 0
        self._wrapped = False
        self._changed = False

    def feed(self, piece: str) -> bool:
        """Read a piece, and say whether the snapshot is now different."""
        scanner = self._scanner
        self._changed = False
        scanner.feed(piece)
        self._drain()
        for span in scanner.started:
            # Only the end of reasoning that had no opening tag makes the value shown a draft.
            is_draft = self._shown and span.reasoning_end > self._shown_at
            if (is_draft or not self._shown) and _SET_APART.search(span.lead):
                self._changed = self._changed or self._shown
                self._span, self._frames, self._text, self._whole = span, [], None, None
                self._shown, self._wrapped, self._shown_at = False, False, span.start
                self._drain()
        scanner.started.clear()
        return self._changed

    def snapshot(self) -> Any:
        """The data so far, or None before it begins. Later pieces never change it."""
        if not self._shown:
            return None
        child = self._whole
        if self._text is not None:
            child = "".join(self._text)
            self._text = [child]
        for frame in reversed(self._frames):
            data = frame.data.copy()
            if child is not None:
                _put(data, frame.key, child)
            child = data
        return child

    def _drain(self) -> None:
        if self._span is not None and (events := self._span.events):
            for event in events:
                if self._span is not None:
                    self._follow(event)
            events.clear()

    def _follow(self, event: Event) -> None:
        kind, payload = event
        if kind == "text":
            if self._frames or (self._wrapped and self._shape.takes_text):
                is_new = self._text is None
                if self._text is None:
                    self._text = []
                self._text.append(payload)
                if is_new:
                    self._grow(payload)
                else:
                    self._changed = self._shown
        elif kind == "key":
            self._key(payload)
        elif kind == "open":
            self._grow(payload)
            self._frames.append(_Frame(type(payload)(), self._next_shape()))
        elif kind == "close":
            self._finish(self._frames.pop().data)
        elif kind == "scalar":
            if payload is None and self._null_means_default():
                return
            if self._text is None:
                self._grow(payload)
            self._text = None
            self._finish(float(payload) if isinstance(payload, Number) else payload)

    def _key(self, key: str) -> None:
        frame = self._frames[-1]
        frame.key = key
        if not self._shown and len(self._frames) == 1:
            if key in ("properties", "$defs") and key not in self._shape.fields:
                self._span = None  # a schema
            elif not frame.data and fold(key) in self._names and not self._is_own(key):
                self._frames.pop()
                self._wrapped = True

    def _grow(self, value: Any) -> None:
        """Note that a value begins. The first to fit the type makes the whole visible."""
        if not self._shown and len(self._frames) == 1:
            root = self._frames[0]
            if isinstance(root.data, dict):
                self._shown = self._is_own(root.key)
            elif self._shape.is_any or self._shape.arrays:
                is_citation = type(value) is int and not root.data and not self._wrapped
                self._shown = self._shape.item(len(root.data)).allows(value) and not is_citation
        elif not self._shown and not self._frames and not isinstance(value, dict | list):
            self._shown = self._wrapped and self._shape.allows(value)
        self._changed = self._changed or self._shown

    def _finish(self, value: Any) -> None:
        if self._frames:
            _put(self._frames[-1].data, self._frames[-1].key, value)
        else:
            self._whole, self._span = value, None

    def _null_means_default(self) -> bool:
        if not (self._null_defaults and self._frames and isinstance(self._frames[-1].data, dict)):
            return False
        top = self._frames[-1]
        return top.key in top.shape.narrow(top.data).null_means_default

    def _is_own(self, key: str) -> bool:
        return self._shape.takes_any_key or self._shape.field_for(key) is not None

    def _next_shape(self) -> Shape:
        if not self._frames:
            return self._shape
        top = self._frames[-1]
        return top.shape.member(top.key) if isinstance(top.data, dict) else top.shape.item(len(top.data))


def _put(container: Any, key: str, value: Any) -> None:
    if isinstance(container, dict):
        container[key] = value
    else:
        container.append(value)

"""Hand over the items of a streamed list as each becomes whole."""

import re
from collections.abc import Callable
from typing import Any

from tramai_structured.errors import ParseError, too_deep
from tramai_structured.scanner import Scanner, Span
from tramai_structured.shape import Shape, fold
from tramai_structured.strict import StrictForm
from tramai_structured.syntax import Event
from tramai_structured.values import same
from tramai_structured.wrappers import Wrappers, fits

# A list is taken for the answer only where it opens the reply or a JSON code block.
_OPENING = re.compile(r"\A[\s\ufeff]*\Z|```(?:json)?\s*\Z", re.I)


class Items:
    """Holds items back when in doubt; parsing the whole reply then gives the rest."""

    def __init__(
        self, shape: Shape, wrappers: Wrappers, form: StrictForm | None, validate: Callable[[Any, int], Any]
    ) -> None:
        self._item_shape = shape.item(0)
        self._names = wrappers.names | ({fold(form.key)} if form and form.key else set())
        self._validate = validate
        self._scanner = Scanner(record=True)
        self._span: Span | None = None
        self._scalar: list[Any] = []  # waits for its comma, since `"a" b"` begins like a whole string
        self._depth = 0  # open containers, counted from the list
        self._handed: list[Any] = []  # the data of each item, which no caller can change
        self._finished = False
        self._error: ParseError | None = None

    def feed(self, piece: str) -> list[Any]:
        """Return the items that this piece completes. An invalid one raises, after those before it."""
        items: list[Any] = []
        if self._error is None and not self._finished:
            try:
                self._read(piece, items)
            except ParseError as error:
                self._error = error
        if self._error is not None and not items:
            raise self._error
        return items

    @property
    def count(self) -> int:
        """How many items were handed over."""
        return len(self._handed)

    def begin(self, answer: list[Any]) -> bool:
        """True if the items that were handed over are the first of `answer`, the whole reply's data."""
        return same(self._handed, answer[: self.count])

    def _read(self, piece: str, items: list[Any]) -> None:
        scanner = self._scanner
        scanner.feed(piece)
        self._drain(items)
        for span in scanner.started:
            if self.count == 0 and _OPENING.search(span.lead) and not span.in_brackets:
                self._span, self._scalar, self._depth = span, [], 0
                self._drain(items)
        scanner.started.clear()

    def _drain(self, items: list[Any]) -> None:
        if self._span is not None and (events := self._span.events):
            for event in events:
                if self._span is not None:
                    self._follow(event, items)
            events.clear()

    def _follow(self, event: Event, items: list[Any]) -> None:
        kind, payload = event
        if self._depth == 0:
            if kind == "open" and isinstance(payload, list):
                self._depth = 1
            elif not (kind == "open" or (kind == "key" and fold(payload) in self._names)):
                self._span = None
            return
        self._depth += (kind == "open") - (kind == "close")
        if self._depth == 0:
            if self._scalar and (self.count or type(self._scalar[0]) is not int):  # not a citation: [1]
                self._hand_over(self._scalar.pop(), items)
            self._span, self._finished = None, self.count > 0
        elif kind == "close" and self._depth == 1:
            self._hand_over(payload, items)
        elif kind == "scalar" and self._depth == 1:
            self._scalar.append(payload)
        elif self._scalar:
            self._hand_over(self._scalar.pop(), items)

    def _hand_over(self, data: Any, items: list[Any]) -> None:
        if self.count == 0 and not fits(data, self._item_shape):
            self._span = None  # some other list
            return
        try:
            [data], [item] = self._validate(data, self.count)
        except RecursionError:
            raise too_deep() from None
        self._handed.append(data)
        items.append(item)

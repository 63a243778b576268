"""From a reply's pieces to the items that a stream yields."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import to_jsonable_python

from tramai.core.results import CallReport, Complete, Partial, Token
from tramai.engine.output import Output
from tramai_structured import ParseError
from tramai_structured.strict import StrictForm


class Sink:
    """The base sink yields text. `hand_over` returns once the reader has asked for more."""

    def __init__(self, output: Output, hand_over: Callable[[list[Any]], Awaitable[None]]) -> None:
        self._output, self._hand_over = output, hand_over
        self._form: StrictForm | None = None
        self._blank: list[str] | None = []
        self.yielded = False

    def restart(self, form: StrictForm | None) -> None:
        """A new reply begins."""
        self._form, self._blank = form, []

    def feed(self, piece: str) -> list[Any]:
        if self._blank is not None:  # held back, so that an empty reply can still be asked for again
            self._blank.append(piece)
            if piece.isspace():
                return []
            piece, self._blank = "".join(self._blank), None
        return [piece]

    async def deliver(self, items: list[Any]) -> None:
        self.yielded = True
        await self._hand_over(items)

    async def finish(self, value: Any, text: str) -> None:
        """The reply is whole and valid, and its turn is not yet stored."""

    def last(self, value: Any, report: CallReport) -> list[Any]:
        """What is yielded once the call has succeeded."""
        return []


class ChunkSink(Sink):
    def __init__(self, output: Output, hand_over: Callable[[list[Any]], Awaitable[None]]) -> None:
        super().__init__(output, hand_over)
        self._text: list[str] = []

    def feed(self, piece: str) -> list[Any]:
        pieces = super().feed(piece)
        self._text += pieces
        return [Token(text) for text in pieces]

    def last(self, value: Any, report: CallReport) -> list[Any]:
        return [Complete("".join(self._text), report.usage, report)]


class ItemSink(Sink):
    def restart(self, form: StrictForm | None) -> None:
        self._form, self._items = form, self._output.reader.items(form)
        # Items of an earlier reply cannot be taken back, and a user's parser reads only whole replies.
        self._stale = self.yielded
        self._muted = self.yielded or self._output.custom is not None

    def feed(self, piece: str) -> list[Any]:
        if self._muted:
            return []
        try:
            return self._items.feed(piece)
        except ParseError:  # the whole reply will say why, or that it was only cut off
            self._muted = True
            return []

    async def finish(self, value: Any, text: str) -> None:
        if self._stale:
            raise ParseError("The model began its list, then called tools and began again.")
        if self._items.count and not self._items.begin(self._output.reader.data(text, self._form)):
            raise ParseError("The items that were yielded are not the start of the reply's answer.")
        if rest := value[self._items.count :]:
            await self.deliver(rest)


class PartialSink(Sink):
    def restart(self, form: StrictForm | None) -> None:
        self._form, self._muted = form, False
        self._partials = self._output.reader.partials(form)

    def feed(self, piece: str) -> list[Any]:
        try:
            changed = not self._muted and self._partials.feed(piece)
        except ParseError:  # past a limit, which reading the whole reply will report
            changed, self._muted = False, True
        return [Partial(self._partials.snapshot())] if changed else []

    async def finish(self, value: Any, text: str) -> None:
        output = self._output
        self._data = (
            output.reader.data(text, self._form) if output.custom is None else to_jsonable_python(value)
        )

    def last(self, value: Any, report: CallReport) -> list[Any]:
        return [Partial(self._data, value)]


SINKS = {"text": Sink, "chunks": ChunkSink, "items": ItemSink, "partials": PartialSink}

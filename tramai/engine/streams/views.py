"""From a call's events to the items that each public stream type yields."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from tramai.core.call_events import CallFinished, Retracted, ToolFinished, ToolStarted
from tramai.core.results import CallReport, Complete, Partial, Token
from tramai.engine.events import Event, Items, ReplyStarted, View
from tramai.engine.output import Output
from tramai_structured import ParseError
from tramai_structured.strict import StrictForm


class TextView:
    """Yields text. The other views change what a piece, the start of a reply or its end gives."""

    shows_all = False

    def __init__(self, output: Output) -> None:
        self._output = output
        self._form: StrictForm | None = None
        self._blank: list[str] | None = []
        self._ending = ""  # the last two characters yielded

    def feed(self, event: Event) -> Sequence[Any]:
        if isinstance(event, str):
            return self._piece(event)
        if isinstance(event, ReplyStarted) and not event.goes_on:
            self._form = event.form
            self._restart()
        return event.values if isinstance(event, Items) else ()

    def finish(self, value: Any, text: str) -> Sequence[Any]:
        return ()

    def last(self, value: Any, report: CallReport) -> Sequence[Any]:
        return ()

    def _restart(self) -> None:
        self._blank = []

    def _piece(self, piece: str) -> Sequence[Any]:
        if self._blank is not None:  # held back, so that an empty reply can still be asked for again
            self._blank.append(piece)
            if piece.isspace():
                return ()
            piece, self._blank = "".join(self._blank), None
            if self._ending:  # A blank line keeps this round's text apart from the last one's.
                breaks = len(self._ending + piece) - len(self._ending.rstrip("\n") + piece.lstrip("\n"))
                piece = "\n" * (2 - breaks) + piece
        self._ending = (self._ending + piece[-2:])[-2:]
        return (piece,)


class ChunkView(TextView):
    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._text: list[str] = []

    def _piece(self, piece: str) -> Sequence[Any]:
        pieces = super()._piece(piece)
        self._text += pieces
        return [Token(text) for text in pieces]

    def last(self, value: Any, report: CallReport) -> Sequence[Any]:
        return [Complete("".join(self._text), report.usage, report)]


class ItemView(TextView):
    _has_yielded = False

    def _restart(self) -> None:
        self._items = self._output.reader.items(self._form)
        # Items of an earlier reply cannot be taken back, and a user's parser reads only whole replies.
        self._stale = self._has_yielded
        self._muted = self._has_yielded or self._output.custom is not None

    def _piece(self, piece: str) -> Sequence[Any]:
        try:
            items = [] if self._muted else self._items.feed(piece)
        except ParseError:  # the whole reply will say why, or that it was only cut off
            items, self._muted = [], True
        self._has_yielded |= bool(items)
        return items

    def finish(self, value: Any, text: str) -> Sequence[Any]:
        if self._stale:
            raise ParseError("The model began its list, then called tools and began again.")
        if self._items.count and not self._items.begin(self._output.reader.data(text, self._form)):
            raise ParseError("The items that were yielded are not the start of the reply's answer.")
        return list(value[self._items.count :])


class PartialView(TextView):
    def _restart(self) -> None:
        self._partials, self._muted = self._output.reader.partials(self._form), False

    def _piece(self, piece: str) -> Sequence[Any]:
        try:
            changed = not self._muted and self._partials.feed(piece)
        except ParseError:  # past a limit, which reading the whole reply will report
            changed, self._muted = False, True
        return (Partial(self._partials.snapshot()),) if changed else ()

    def finish(self, value: Any, text: str) -> Sequence[Any]:
        output = self._output
        self._data = (
            output.reader.data(text, self._form) if output.custom is None else to_jsonable_python(value)
        )
        return ()

    def last(self, value: Any, report: CallReport) -> Sequence[Any]:
        return [Partial(self._data, value)]


class EventView:
    """Yields `CallEvent`s."""

    shows_all = True

    def __init__(self, output: Output) -> None:
        self._is_text = output.type is str
        self._snapshots = None if output.schema is None else PartialView(output)
        self._text: list[str] = []  # of the latest reply
        self._is_open = False  # a part of a reply was yielded, and no tool has finished since

    def feed(self, event: Event) -> Sequence[Any]:
        if isinstance(event, ToolStarted | ToolFinished):
            self._is_open &= isinstance(event, ToolStarted)
            return (event,)
        snapshots = self._snapshots.feed(event) if self._snapshots else ()
        if isinstance(event, ReplyStarted):
            if event.goes_on:
                return ()
            was_open, self._is_open, self._text = self._is_open, False, []
            return (Retracted(event.why_again),) if was_open else ()
        self._is_open = True
        if not isinstance(event, str):
            return (event,)
        self._text.append(event)
        return (Token(event), *snapshots)

    def finish(self, value: Any, text: str) -> Sequence[Any]:
        return self._snapshots.finish(value, text) if self._snapshots else ()

    def last(self, value: Any, report: CallReport) -> Sequence[Any]:
        events = list(self._snapshots.last(value, report)) if self._snapshots else []
        if self._is_text and "".join(self._text) != value:  # tokens must add up to the answer
            events += [Retracted("The whole reply differs from its pieces.")] if self._is_open else []
            events.append(Token(value))
        return [*events, CallFinished(value, report)]


VIEWS: Mapping[str, Callable[[Output], View]] = {
    "text": TextView,
    "chunks": ChunkView,
    "items": ItemView,
    "partials": PartialView,
    "events": EventView,
}

"""The one stream of events, from a streamed call to its reader. Each public stream type is a view of it."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias

from tramai.concurrency.bounded_threads import LONG_TEXT
from tramai.concurrency.threads import wake
from tramai.core.call_events import Reasoning, ToolFinished, ToolStarted
from tramai.core.results import CallReport
from tramai.engine.send.limits import Deadline, Wait
from tramai.service.inputs.quoted import Sources
from tramai_structured.strict import StrictForm

READ_AHEAD = 1 << 20  # characters that a reply may be ahead of its reader

_READER = Wait("the stream's own reader", "Read on sooner, or raise `deadline`.")


@dataclass(frozen=True, slots=True)
class ReplyStarted:
    """The text that follows is a new reply, which was asked for in `form`."""

    form: StrictForm | None
    why_again: str  # for a reader who was given a part of a reply that came to nothing
    goes_on: bool = False  # it is the next part of a text that the vendor paused


@dataclass(frozen=True, slots=True)
class Items:
    """Items for the reader that only the whole, valid reply could give."""

    values: Sequence[Any]


# A `str` is a piece of the reply's text. The last three come only to a view that `shows_all`.
Event: TypeAlias = str | ReplyStarted | Items | Reasoning | ToolStarted | ToolFinished


class View(Protocol):
    """Turns events into the items that a stream yields. It runs where the stream is read."""

    shows_all: bool  # reasoning and tools too, and so it can also take back what it has yielded

    def feed(self, event: Event) -> Sequence[Any]: ...

    def finish(self, value: Any, text: str) -> Sequence[Any]:
        """The items that a whole, valid reply still owes. A `ValueError` makes the reply invalid."""

    def last(self, value: Any, report: CallReport) -> Sequence[Any]:
        """What is yielded once the call has succeeded."""


class EventQueue:
    """The call writes on its loop, and the reader takes from any thread.

    A reply is read ahead, so that it frees its slot whatever the reader does. Anything with an effect,
    such as running a tool or storing the turn, first waits until the reader has `caught_up`.
    """

    def __init__(self, view: View, name: str, unread: set["EventQueue"], sources: Sources | None) -> None:
        self.view, self.name, self.shows_all = view, name, view.shows_all
        self._feed = view.feed if sources is None else partial(sources.checking, view.feed)
        self.why_again = ""  # set by the call, when it gives up a reply
        self.was_paused = False  # likewise, when the vendor has paused one
        self._unread = unread  # the engine's streams that hold a slot while they wait for their readers
        self.waiting: deque[Event] = deque()
        self.yielded = False  # an item of any reply
        self.reply_yielded = False  # an item of the latest reply
        self._written = self._taken = 0  # characters; each side changes only its own count
        self._breath_at = LONG_TEXT
        self._error: Exception | None = None  # of the user's code in the view
        self._reader: asyncio.Future[None] | None = None  # while the reader waits for an event
        self._writer: asyncio.Future[None] | None = None  # while the call waits for the reader
        self._is_full = False

    def put(self, event: Event) -> bool:
        """True if the call must then await `make_room`."""
        self.waiting.append(event)
        self.wake_reader()
        if isinstance(event, str):
            self._written += len(event)
        elif isinstance(event, Reasoning):
            self._written += len(event.text)
        return self._written >= self._breath_at or self._error is not None

    async def make_room(self, deadline: Deadline) -> None:
        """Let other tasks run, and wait if the reader is `READ_AHEAD` behind."""
        await asyncio.sleep(0)
        before = deadline.wait, deadline.name
        try:
            while self._error is None:
                self._writer = asyncio.get_running_loop().create_future()
                self._is_full = True  # before the test, or a reader in another thread could slip between
                if self._written - self._taken <= READ_AHEAD:
                    break
                self._unread.add(self)
                deadline.waits_for(_READER)
                await self._writer
        finally:
            self._is_full = False
            self._unread.discard(self)
        if self._error is not None:
            raise self._error
        deadline.waits_for(*before)
        self._breath_at = min(self._written + LONG_TEXT, self._taken + READ_AHEAD + 1)

    async def caught_up(self, deadline: Deadline) -> None:
        """Wait until the reader has taken every item, and has asked for more."""
        while self._reader is None:
            self._writer = asyncio.get_running_loop().create_future()
            deadline.waits_for(_READER)
            await self._writer
        if self._error is not None:
            raise self._error

    def wake_reader(self, _: object = None) -> None:
        if (reader := self._reader) is not None:
            self._reader = None
            if not reader.done():
                reader.set_result(None)

    # The rest is the reader's side.

    def take(self) -> Sequence[Any]:
        """The items that the next waiting event gives, which may be none."""
        event = self.waiting.popleft()
        if isinstance(event, (str, Reasoning)):
            self._taken += len(event if isinstance(event, str) else event.text)
            if self._is_full and self._written - self._taken <= READ_AHEAD and self._writer is not None:
                self._is_full = False
                wake(self._writer)
        elif isinstance(event, ReplyStarted):
            self.reply_yielded = False
        try:
            items = () if self._error else self._feed(event)
        except Exception as error:  # it ends the call, so that the report and the observers have it too
            self._error, items = error, ()
        if items:
            self.yielded = self.reply_yielded = True
        return items

    def next_event(self) -> asyncio.Future[None]:
        """To await on the call's loop, once no event is waiting."""
        self._reader = asyncio.get_running_loop().create_future()
        if (writer := self._writer) is not None:
            self._writer = None
            if not writer.done():
                writer.set_result(None)
        return self._reader

"""A streamed call, read with a plain `for`."""

from collections.abc import Iterator
from typing import TypeVar

from tramai.core.closing import Closing
from tramai.core.results import CallReport
from tramai.engine.call import Call
from tramai.engine.streams.cursor import Cursor

T_co = TypeVar("T_co", covariant=True)


class BlockingStream(Iterator[T_co], Closing):
    """The call runs on the engine's loop. Its items are made, and validated, on the reader's thread."""

    def __init__(self, call: Call) -> None:
        self._cursor = Cursor(call)

    @property
    def report(self) -> CallReport | None:
        """How the call went, once the stream has ended or was closed."""
        return self._cursor.call.tally.report

    def __next__(self) -> T_co:
        cursor = self._cursor
        while not cursor.items and not cursor.ended:
            if cursor.events.waiting:
                cursor.take()
            else:
                cursor.call.runtime.thread.run(cursor.wait(), cursor.call.caller)
        return cursor.items.popleft() if cursor.items else cursor.ending(StopIteration)  # type: ignore[return-value]

    def close(self) -> None:
        """Stop the call and free its connection. A turn that was not finished is not stored."""
        self._cursor.call.runtime.thread.run(self._cursor.aclose())

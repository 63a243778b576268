"""The blocking form of a stream."""

from collections.abc import Iterator
from typing import TypeVar

from tramai.concurrency.loop_thread import LoopThread
from tramai.core.closing import Closing
from tramai.core.results import CallReport
from tramai.engine.streams.stream import Stream

T_co = TypeVar("T_co", covariant=True)


class BlockingStream(Iterator[T_co], Closing):
    """A `Stream` that is read on the engine's loop."""

    def __init__(self, stream: Stream[T_co], thread: LoopThread) -> None:
        self._stream, self._thread = stream, thread

    @property
    def report(self) -> CallReport | None:
        return self._stream.report

    def __next__(self) -> T_co:
        try:
            return self._thread.run(self._stream.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None

    def close(self) -> None:
        self._thread.run(self._stream.aclose())

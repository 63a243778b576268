"""What a runner asks of a run store."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tramai.concurrency.threads import wake
from tramai.flow.events import Event
from tramai.flow.results import RunBusyError, RunError
from tramai.flow.stores.records import Records, own_copy

ENDED = ("completed", "cancelled")
OPEN = ("running", "paused", "failed")
STATUSES = OPEN + ENDED


class RunKey(NamedTuple):
    namespace: str | None
    run_id: str

    def unknown(self) -> RunError:
        where = "" if self.namespace is None else f" in the namespace {self.namespace!r}"
        return RunError(
            f"There is no run {self.run_id!r}{where}. Check the id, the namespace and the run store."
        )

    def busy(self) -> RunBusyError:
        return RunBusyError(f"The run {self.run_id!r} is being run elsewhere. Wait for it, or cancel it.")


def too_late(request_id: str, *, is_answered: bool) -> RunError:
    state = "was answered already" if is_answered else "has just timed out, or been answered"
    return RunError(f"The request {request_id!r} {state}. This answer was not stored.")


@dataclass(frozen=True, slots=True)
class RunSummary:
    """One run in a list. Times are in seconds since 1970.

    Attributes:
        status: As in a `Journal`.
        metadata: What `run` or `submit` was given.
        due: When a paused run's next timeout, sleep or deadline comes, if it has one.
        interrupted: Whether it is "running" with no live owner, as after a crash or `submit`.
    """

    run_id: str
    flow: str
    status: str
    started: float
    updated: float
    namespace: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)
    due: float | None = None
    interrupted: bool = False


class OpenRun(NamedTuple):
    """`namespace` is a digest in angle brackets if the first release stored the run."""

    namespace: str | None
    run_id: str
    events: list[Event]
    answers: list[Event]
    damage: str | None = None  # why it has no events


class Lease(ABC):
    """The sole right to add to one run's journal."""

    def __init__(self, key: RunKey) -> None:
        self.key, self.records = key, Records(key.run_id)
        self.cancel_reason: str | None = None
        self.error: Exception | None = None
        self.has_taken_answers = False
        self._loop = asyncio.get_running_loop()
        # Done once the owner should stop, for one of the two above.
        self.interrupted: asyncio.Future[None] = self._loop.create_future()
        # Set while there are stored answers that `answers` has not given.
        self.answered = asyncio.Event()

    @property
    def events(self) -> list[Event]:
        """Those that the run had when it was taken."""
        return self.records.events

    def interrupt(self, cause: str | Exception) -> None:
        if isinstance(cause, str):
            self.cancel_reason = cause
        else:
            self.error = self.error or cause
        wake(self.interrupted)

    def tell_of_answer(self) -> None:
        """Any thread may call this."""
        with contextlib.suppress(RuntimeError):  # its loop has closed
            self._loop.call_soon_threadsafe(self.answered.set)

    async def answers(self, closing: Iterable[str] = ()) -> list[Event]:
        """The stored `step.answered` events, of which the journal may have some already.

        In the same transaction, the requests in `closing` that have none are closed to answers for as long
        as this lease lasts. So an answer and a timeout, or two answers, never both win.
        """
        askings = [self.records.askings[id] for id in closing if id in self.records.askings]
        if askings or self.answered.is_set():
            self.answered.clear()
            self.records.stored_answers |= await self._close(askings)
        return self.records.answers

    @abstractmethod
    async def _close(self, askings: list[int]) -> dict[int, bytes]:
        """Close these, and give the stored answers. Those that it has given before may be left out."""

    @abstractmethod
    def add(self, event: Event) -> int:
        """Gives the event's sequence number.

        Events become durable in order, and those added with no `await` between them, together.
        """

    @abstractmethod
    async def commit(self) -> None: ...

    @abstractmethod
    async def release(self) -> None:
        """Commit what is left, and give the run up. A run with no events is forgotten.

        This raises no `StoreError`, and does nothing the second time.
        """


class RunStore(ABC):
    """Only runners call these methods."""

    @contextlib.asynccontextmanager
    async def _owning(
        self, key: RunKey, *, create: bool = False, if_ready: bool = False
    ) -> AsyncIterator[Lease]:
        lease = await self._take(key, create=create, if_ready=if_ready)
        try:
            if not create and not lease.events:
                raise key.unknown()
            yield lease
            # Even if it wrote nothing, as when an answer's request had become moot, the run is ready no more.
            lease.has_taken_answers = if_ready
        finally:
            await lease.release()

    def _lag(self) -> float:
        """The seconds that a write takes at present."""
        return 0.0

    async def _read_if_any(self, key: RunKey) -> Records | None:
        try:
            return await self._read(key)
        except RunError:
            return None

    async def _events(self, key: RunKey) -> list[Event]:
        return [own_copy(event) for event in (await self._read(key)).events]

    @abstractmethod
    async def _take(self, key: RunKey, *, create: bool, if_ready: bool = False) -> Lease:
        """Wait out a dead owner, and raise `RunBusyError` for a live one.

        With `if_ready` it raises that at once, unless `_ready` would list the run.
        """

    @abstractmethod
    async def _read(self, key: RunKey, records: Records | None = None) -> Records:
        """The run's events and answers. Given the `records` of an earlier read, it adds to those."""

    @abstractmethod
    async def _answer(self, key: RunKey, request_id: str, accept: Callable[[Records], Event]) -> None:
        """Store the event that `accept` makes, unless the request has an answer or is closed.

        `accept` raises if the journal does not allow the answer. It may be asked again, with a longer one.
        """

    @abstractmethod
    async def _ask_to_cancel(self, key: RunKey, reason: str) -> None:
        """Interrupt the run's owner, if it has one."""

    @abstractmethod
    async def _list(
        self,
        namespace: str | None,
        limit: int,
        statuses: Sequence[str] = STATUSES,
        flow: str | None = None,
        before: str | None = None,
    ) -> list[RunSummary]:
        """The newest first."""

    @abstractmethod
    async def _ready(self) -> list[RunSummary]:
        """The runs of every namespace that are due, answered or interrupted, the oldest first."""

    @abstractmethod
    def _open_runs(self, flow: str) -> AsyncIterator[OpenRun]:
        """The flow's running, paused and failed runs in every namespace, the oldest first."""

    @abstractmethod
    async def _delete(self, key: RunKey) -> None:
        """Raise `RunBusyError` if the run has a live owner."""

    @abstractmethod
    async def _prune(self, namespace: str | None, ended_before: float) -> int:
        """Delete completed and cancelled runs, and count them."""

"""What a runner asks of a run store."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from tramai.concurrency.threads import wake
from tramai.flow.events import Event
from tramai.flow.results import RunBusyError, RunError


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


@dataclass(frozen=True, slots=True)
class RunSummary:
    """`status` is as in a `Journal`. Times are in seconds since 1970."""

    run_id: str
    flow: str
    status: str
    started: float
    updated: float


class Lease(ABC):
    """The sole right to add to one run's journal. `events` are those that it had."""

    def __init__(self, events: list[Event]) -> None:
        self.events = events
        self.cancel_reason: str | None = None
        self.error: Exception | None = None
        # Done once the owner should stop, for one of the two above.
        self.interrupted: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def interrupt(self, cause: str | Exception) -> None:
        if isinstance(cause, str):
            self.cancel_reason = cause
        else:
            self.error = self.error or cause
        wake(self.interrupted)

    @abstractmethod
    def add(self, event: Event) -> None:
        """Events become durable in order, and those added with no `await` between them, together."""

    @abstractmethod
    async def commit(self) -> None: ...

    @abstractmethod
    async def release(self) -> None:
        """Commit what is left, and give the run up. A run with no events is forgotten.

        This raises no `StoreError`, and does nothing the second time.
        """


class RunStore(ABC):
    """Only runners call these methods."""

    @abstractmethod
    async def _take(self, key: RunKey, *, create: bool) -> Lease:
        """Wait out a dead owner, and raise `RunBusyError` for a live one."""

    @abstractmethod
    async def _events(self, key: RunKey) -> list[Event]: ...

    @abstractmethod
    async def _ask_to_cancel(self, key: RunKey, reason: str) -> None:
        """Interrupt the run's owner, if it has one."""

    @abstractmethod
    async def _list(self, namespace: str | None, limit: int) -> list[RunSummary]:
        """The newest first."""

    @abstractmethod
    async def _delete(self, key: RunKey) -> None:
        """Raise `RunBusyError` if the run has a live owner."""

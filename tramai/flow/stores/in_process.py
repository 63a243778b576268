"""Journals that last as long as the process."""

import asyncio
from dataclasses import dataclass, field

from tramai.concurrency.forks import STATE_LOCK
from tramai.flow.events import STATUS_AFTER, Event, encode
from tramai.flow.journal import decode
from tramai.flow.stores.base import Lease, RunKey, RunStore, RunSummary

MAX_ENDED = 1000


@dataclass(slots=True)
class _Run:
    records: list[bytes] = field(default_factory=list)
    summary: RunSummary | None = None
    owner: Lease | None = None


class InMemoryRunStore(RunStore):
    """Keeps every paused run, and the last `MAX_ENDED` others."""

    def __init__(self) -> None:
        self._runs: dict[RunKey, _Run] = {}
        self._ended: dict[RunKey, None] = {}

    async def _take(self, key: RunKey, *, create: bool) -> Lease:
        with STATE_LOCK:
            run = self._runs.setdefault(key, _Run()) if create else self._find(key)
            if run.owner is not None:
                raise key.busy()
            run.owner = _Lease(self, key, run)
            self._ended.pop(key, None)
            return run.owner

    async def _events(self, key: RunKey) -> list[Event]:
        if not (records := list(self._find(key).records)):
            raise key.unknown()
        return decode(key.run_id, records)

    async def _ask_to_cancel(self, key: RunKey, reason: str) -> None:
        if (owner := self._find(key).owner) is not None:
            owner.interrupt(reason)

    async def _list(self, namespace: str | None, limit: int) -> list[RunSummary]:
        runs = reversed(list(self._runs.items()))
        return [run.summary for key, run in runs if key.namespace == namespace and run.summary][:limit]

    async def _delete(self, key: RunKey) -> None:
        with STATE_LOCK:
            if self._find(key).owner is not None:
                raise key.busy()
            del self._runs[key]
            self._ended.pop(key, None)

    def _find(self, key: RunKey) -> _Run:
        if (run := self._runs.get(key)) is None:
            raise key.unknown()
        return run

    def _release(self, key: RunKey, run: _Run) -> None:
        with STATE_LOCK:
            run.owner = None
            if not run.records:
                del self._runs[key]
            elif run.summary is not None and run.summary.status != "paused":
                self._ended[key] = None
                if len(self._ended) > MAX_ENDED:
                    oldest = next(iter(self._ended))
                    del self._ended[oldest], self._runs[oldest]


class _Lease(Lease):
    def __init__(self, store: InMemoryRunStore, key: RunKey, run: _Run) -> None:
        super().__init__(decode(key.run_id, run.records) if run.records else [])
        self._store, self._key, self._run = store, key, run

    def add(self, event: Event) -> None:
        run = self._run
        run.records.append(encode(event))
        if status := STATUS_AFTER.get(event.kind):
            flow, started = (
                (run.summary.flow, run.summary.started) if run.summary else (event.data["flow"], event.time)
            )
            run.summary = RunSummary(self._key.run_id, flow, status, started, event.time)

    async def commit(self) -> None:
        await asyncio.sleep(0)  # so that a loop of stages that never wait can still be cancelled

    async def release(self) -> None:
        if self._run.owner is self:
            self._store._release(self._key, self._run)

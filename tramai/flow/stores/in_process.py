"""Journals that last as long as the process."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field, replace

from tramai.concurrency.forks import STATE_LOCK
from tramai.flow.events import STATUS_AFTER, Event, encode
from tramai.flow.stores.base import (
    ENDED,
    OPEN,
    STATUSES,
    Lease,
    OpenRun,
    RunKey,
    RunStore,
    RunSummary,
    too_late,
)
from tramai.flow.stores.records import Records
from tramai.flow.values import copied

MAX_ENDED = 1000


@dataclass(slots=True)
class _Run:
    lines: list[bytes] = field(default_factory=list)
    summary: RunSummary | None = None
    owner: "_Lease | None" = None
    answers: dict[int, bytes] = field(default_factory=dict)  # by asking
    taken: int = 0  # how many of them an owner has seen
    closed: set[int] = field(default_factory=set)

    def is_ready(self, now: float) -> bool:
        if self.owner is not None or (summary := self.summary) is None:
            return False
        has_work = len(self.answers) > self.taken or (summary.due is not None and summary.due <= now)
        return summary.status == "running" or (summary.status == "paused" and has_work)

    def described(self) -> RunSummary:
        assert self.summary is not None
        interrupted = self.summary.status == "running" and self.owner is None
        return replace(self.summary, metadata=copied(self.summary.metadata), interrupted=interrupted)


class InMemoryRunStore(RunStore):
    """Keeps every run that is paused or only submitted, and the last `MAX_ENDED` others."""

    def __init__(self) -> None:
        self._runs: dict[RunKey, _Run] = {}
        self._ended: dict[RunKey, None] = {}

    async def _take(self, key: RunKey, *, create: bool, if_ready: bool = False) -> Lease:
        with STATE_LOCK:
            run = self._runs.setdefault(key, _Run()) if create else self._find(key)
            if run.owner is not None or (if_ready and not run.is_ready(time.time())):
                raise key.busy()
            lease = run.owner = _Lease(self, key, run)
            self._ended.pop(key, None)
        if run.lines:
            self._catch_up(run, lease.records)
        return lease

    async def _read(self, key: RunKey, records: Records | None = None) -> Records:
        run = self._find(key)
        if run.summary is None or (records and records.events[0].time != run.summary.started):
            raise key.unknown()
        return self._catch_up(run, records or Records(key.run_id))

    async def _answer(self, key: RunKey, request_id: str, accept: Callable[[Records], Event]) -> None:
        records = None
        while True:
            records = await self._read(key, records)
            text, asking = encode(accept(records)), records.askings[request_id]
            with STATE_LOCK:
                run = self._find(key)
                if asking in run.answers or asking in run.closed:
                    raise too_late(request_id, is_answered=asking in run.answers)
                if len(run.lines) == records.count:
                    run.answers[asking] = text
                    if run.owner is not None:
                        run.owner.tell_of_answer()
                    return

    async def _ask_to_cancel(self, key: RunKey, reason: str) -> None:
        if (owner := self._find(key).owner) is not None:
            owner.interrupt(reason)

    async def _list(
        self,
        namespace: str | None,
        limit: int,
        statuses: Sequence[str] = STATUSES,
        flow: str | None = None,
        before: str | None = None,
    ) -> list[RunSummary]:
        keys = list(runs := dict(self._runs))
        if before is not None:
            if (last := RunKey(namespace, before)) not in runs:
                raise last.unknown()
            keys = keys[: keys.index(last)]
        found = [runs[key] for key in reversed(keys) if key.namespace == namespace]
        return [run.described() for run in found if _matches(run, statuses, flow)][:limit]

    async def _ready(self) -> list[RunSummary]:
        now = time.time()
        return [run.described() for run in list(self._runs.values()) if run.is_ready(now)]

    async def _open_runs(self, flow: str) -> AsyncIterator[OpenRun]:
        for key, run in list(self._runs.items()):
            if _matches(run, OPEN, flow):
                records = self._catch_up(run, Records(key.run_id))
                yield OpenRun(*key, records.events, records.answers)

    async def _delete(self, key: RunKey) -> None:
        with STATE_LOCK:
            if self._find(key).owner is not None:
                raise key.busy()
            del self._runs[key]
            self._ended.pop(key, None)

    async def _prune(self, namespace: str | None, ended_before: float) -> int:
        with STATE_LOCK:
            ended = [self._runs[key].summary for key in self._ended if key.namespace == namespace]
            old = [each for each in ended if each and each.status in ENDED and each.updated <= ended_before]
            for each in old:
                del self._runs[key := RunKey(namespace, each.run_id)], self._ended[key]
        return len(old)

    def _find(self, key: RunKey) -> _Run:
        if (run := self._runs.get(key)) is None:
            raise key.unknown()
        return run

    def _catch_up(self, run: _Run, records: Records) -> Records:
        with STATE_LOCK:
            lines, records.stored_answers = run.lines[records.count :], dict(run.answers)
            records.status = run.summary.status if run.summary else None
        records.read(lines)
        return records

    def _release(self, key: RunKey, run: _Run) -> None:
        with STATE_LOCK:
            run.owner = None
            run.closed.clear()
            if run.summary is None:
                del self._runs[key]
            elif run.summary.status != "paused" and len(run.lines) > 1:
                self._ended[key] = None
                if len(self._ended) > MAX_ENDED:
                    oldest = next(iter(self._ended))
                    del self._ended[oldest], self._runs[oldest]


def _matches(run: _Run, statuses: Sequence[str], flow: str | None) -> bool:
    return run.summary is not None and run.summary.status in statuses and flow in (None, run.summary.flow)


class _Lease(Lease):
    def __init__(self, store: InMemoryRunStore, key: RunKey, run: _Run) -> None:
        super().__init__(key)
        self._store, self._run = store, run

    def add(self, event: Event) -> int:
        run, (sequence, line) = self._run, self.records.write(event)
        summary = run.summary
        if summary is None:
            flow, metadata = event.data["flow"], copied(event.data.get("metadata") or {})
            summary = RunSummary(self.key.run_id, flow, "", event.time, 0, self.key.namespace, metadata)
        if status := STATUS_AFTER.get(event.kind):
            summary = replace(summary, status=status, updated=event.time, due=event.data.get("due"))
            run.taken = len(self.records.stored_answers)
        with STATE_LOCK:
            run.lines.append(line)
            run.summary = summary
        return sequence

    async def _close(self, askings: list[int]) -> dict[int, bytes]:
        with STATE_LOCK:
            self._run.closed.update(askings)
            return dict(self._run.answers)

    async def commit(self) -> None:
        await asyncio.sleep(0)  # so that a loop of stages that never wait can still be cancelled

    async def release(self) -> None:
        if self._run.owner is self:
            if self.has_taken_answers:
                self._run.taken = len(self.records.stored_answers)
            self._store._release(self.key, self._run)

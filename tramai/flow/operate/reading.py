"""What can be done with a run without owning it."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from tramai.core.backoff import doubling
from tramai.flow import deploys, lifecycle
from tramai.flow.catalog import Catalog
from tramai.flow.define.graph import Graph
from tramai.flow.events import Event
from tramai.flow.flow import Flow
from tramai.flow.results import Paused, RunResult
from tramai.flow.schedule.history import History, request_id
from tramai.flow.stores.base import RunKey, RunStore
from tramai.flow.stores.records import Records, own_copy

_FIRST_POLL, _LONGEST_POLL = 0.01, 0.2


async def answer(
    runs: RunStore, catalog: Catalog, flow: Flow[Any, Any] | str, key: RunKey, id: str, value: Any
) -> None:
    lifecycle.check_request_id(id)

    def accept(records: Records) -> Event:
        graph, history = _opened(catalog, flow, records)
        event = lifecycle.answered(graph, history, id, value, time.time())
        if not deploys.is_same_flow(graph, history):
            event.data["by_changed_flow"] = True
        return event

    await runs._answer(key, id, accept)


async def result(
    runs: RunStore, catalog: Catalog, flow: Flow[Any, Any] | str, key: RunKey
) -> RunResult[Any] | None:
    records = await runs._read(key)
    graph, history = _opened(catalog, flow, records)
    if history.ending is None:
        return None
    found = lifecycle.result_of(graph, key.run_id, history)
    if isinstance(found, Paused):
        answered = set(map(request_id, records.answers))
        return replace(found, requests=[each for each in found.requests if each.id not in answered])
    return found


async def watch(runs: RunStore, key: RunKey, after: int) -> AsyncIterator[Event]:
    records, idle_polls = await runs._read(key), 0
    while True:
        if news := records.events[after:]:
            for event in news:
                yield own_copy(event)
            after, idle_polls = after + len(news), 0
        elif records.status != "running":
            return
        if records.status == "running":
            await asyncio.sleep(doubling(_FIRST_POLL, idle_polls, _LONGEST_POLL))
            idle_polls += 1
        await runs._read(key, records)  # also after an ending: it may have been resumed meanwhile


def _opened(catalog: Catalog, flow: Flow[Any, Any] | str, records: Records) -> tuple[Graph, History]:
    history = History(records.events)
    graph = catalog.graph(flow, history.opening)
    deploys.check_could_go_on(graph, records.run_id, history, records.answers)
    return graph, history

"""Histories of each version of the workflow replay, and can be read.

Version 1 was written by the first release, whose resume ran the failed `rerun=False` stage with no force.
"""

import json
from pathlib import Path

import pytest
from pydantic.json_schema import GenerateJsonSchema
from temporalio.client import WorkflowHistory

from tests.promises.test_temporal_history import replay
from tests.support.temporal import queue, temporal_address  # noqa: F401
from tramai.flow import END, START, Flow
from tramai.flow.temporal.reader import HistoryReader

FORMATS = Path(__file__).with_name("formats")


def refund(percent):
    flow, tries = Flow("refund", input=int, output=int), []

    @flow.stage(rerun=False)
    async def reserve(part: int) -> int:
        tries.append(part)
        if len(tries) == 1:
            raise ConnectionError
        return part

    approve = flow.pause("approve", input=int, output=bool)
    flow.route(
        START,
        each=lambda total: [total // 2] * 2,
        to=reserve,
        join=(add := flow.stage(lambda parts: sum(parts), name="add")),
        limit=1,
    )
    flow.route(add, to=approve, send=lambda total: total * percent // 100, remember=lambda _: "long " * 30)
    flow.route(approve, to=END, send=lambda _, context: context.received)
    return flow


@pytest.mark.parametrize("version", [1, 2])
async def test_a_history_replays_though_a_send_and_pydantic_have_changed(queue, version, monkeypatch):  # noqa: F811
    monkeypatch.setattr(GenerateJsonSchema, "int_schema", lambda *_: {"type": "integer", "format": "new"})
    assert await replay(queue, refund(percent=100), FORMATS / f"temporal.v{version}.json") is None


@pytest.mark.parametrize("version", [1, 2])
async def test_a_history_is_read_whole(queue, version):  # noqa: F811
    saved = json.loads((FORMATS / f"temporal.v{version}.json").read_text())
    reader = HistoryReader(queue.client, saved["workflow_id"])
    for event in WorkflowHistory.from_json(saved["workflow_id"], saved["history"]).events:
        await reader._take(event)
    assert reader.version == version
    assert (reader.events[-1].data["output"], reader.history.notes) == (50, ["long " * 30])
    assert reader.history.routes["add#1", False].get("notes") == (["long " * 30] if version > 1 else None)

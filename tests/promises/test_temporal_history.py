"""A worker of this release takes over the workflows that an earlier one began."""

import json
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from tests.promises import samples
from tests.support.temporal import queue, temporal_address  # noqa: F401
from tramai import TramaiEngine
from tramai.flow import END, START, Flow
from tramai.testing import FakeProvider

SAMPLES = sorted(Path(__file__).with_name("formats").glob("*/temporal.json"))


async def replay(queue, flow, sample):  # noqa: F811
    saved = json.loads(sample.read_text())
    async with queue.worker(flow, engine=TramaiEngine(FakeProvider())) as worker:
        config = worker.config()
    replayer = Replayer(workflows=config["workflows"], interceptors=config["interceptors"])
    history = WorkflowHistory.from_json(saved["workflow_id"], saved["history"])
    return (await replayer.replay_workflow(history, raise_on_replay_failure=False)).replay_failure


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.parent.name)
async def test_a_history_with_a_map_and_a_pause_replays(queue, sample):  # noqa: F811
    assert await replay(queue, samples.review(), sample) is None


async def test_the_replay_notices_a_flow_that_takes_other_steps(queue):  # noqa: F811
    other = Flow("review")
    other.route(START, to=END)
    assert await replay(queue, other, SAMPLES[0]) is not None

"""A paused call's state and a stage's checkpoints, both of version 1, still go on.

`python -m tests.promises.test_saved_turns` wrote the samples.
"""

import asyncio
import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import pytest

from tests.support.flows import chain
from tramai import (
    ApprovalRequired,
    Citation,
    ConversationId,
    Image,
    ModelResponse,
    Private,
    Result,
    StoreError,
    TramaiEngine,
    Usage,
    ai_service,
    call_options,
    operation,
    resume,
    tool,
)
from tramai.flow import FlowRunner, SqliteRunStore
from tramai.flow.execute.checkpoints.log import CheckpointLog
from tramai.testing import FakeProvider, tool_call
from tramai_memory import MessageWindowChatMemory

FORMATS = Path(__file__).with_name("formats")
STATE, RUNS = FORMATS / "paused_call.v1.json", FORMATS / "checkpoints.v1.sqlite"
PHOTO = Image.from_bytes(b"\x89PNG\r\n\x1a\n", name="tram.png")
SIGNED = [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}]
SOURCE = Citation("https://example.com", "Trams", "电车")
ran = []


def photograph(order: int) -> Image:
    ran.append("photograph")
    return PHOTO


@tool(needs_approval=True)
def refund(order: int, user: Private[str]) -> str:
    ran.append(("refund", order, user))
    return "Refunded."


@ai_service(system="Be kind.", model="m")
class Support(Protocol):
    @operation("{{ text }}", tools=[photograph, refund])
    async def chat(self, id: ConversationId, text: str, user: Private[str]) -> Result[str]: ...


async def settle(text: str, support: Support) -> str:
    return (await support.chat("c", text, "ada")).value


def engine_with(*replies):
    ran.clear()
    provider, memory = FakeProvider(replies), MessageWindowChatMemory()
    return TramaiEngine(provider, memory=memory), provider, memory


def check_request(provider):
    [request] = provider.requests
    assert [each.content for each in request.messages[:2]] == ["Be kind.", "Refund 电车 7."]
    assert (request.messages[2].provider_data, request.messages[3].attachments) == (SIGNED, (PHOTO,))
    assert ran == [("refund", 7, "ada")]


async def test_a_state_of_version_1_goes_on():
    engine, provider, memory = engine_with(ModelResponse("Done.", usage=Usage(9, 1)))
    with call_options(namespace="shop"):
        result = await resume(engine.create(Support).chat, STATE.read_text(), {"call00001": True}, user="ada")
    check_request(provider)
    assert (result.report.total_usage, result.report.citations) == (Usage(27, 3), [SOURCE])
    assert list(memory.load("shop:c")) == result.report.messages


async def test_checkpoints_of_version_1_go_on(tmp_path):
    engine, provider, _ = engine_with(ModelResponse("Done.", usage=Usage(9, 1)))
    flow = chain(settle, stage={"checkpoint": True})
    with SqliteRunStore(shutil.copy(RUNS, tmp_path)) as runs:
        runner = FlowRunner(engine, runs=runs)
        [request] = (await runner.get(flow, "paused")).requests
        result = await runner.resume(flow, "paused", answers={request.id: True})
    check_request(provider)
    assert (result.output, result.usage) == ("Done.", Usage(27, 3))


@pytest.mark.parametrize(
    ("data", "problem"),
    [({"version": 2}, "newer version 2"), ({"version": 1, "call": "a", "name": "", "turn": "{"}, "damaged")],
)
def test_newer_or_damaged_checkpoints_are_refused(data, problem):
    with pytest.raises(StoreError, match=problem):
        CheckpointLog([data], record=None)


async def write_samples():
    asks = ModelResponse("", [tool_call("refund", order=7)], finish_reason="tool_calls", usage=Usage(9, 1))
    looks = replace(
        asks, tool_calls=[tool_call("photograph", order=7)], provider_data=SIGNED, citations=[SOURCE]
    )
    engine, *_ = engine_with(*[looks, asks] * 2)
    with call_options(namespace="shop"), pytest.raises(ApprovalRequired) as paused:
        await engine.create(Support).chat("c", "Refund 电车 7.", "ada")
    STATE.write_text(json.dumps(json.loads(paused.value.state), indent=1) + "\n")
    with SqliteRunStore(RUNS) as runs:
        flow = chain(settle, stage={"checkpoint": True})
        await FlowRunner(engine, runs=runs).run(flow, "Refund 电车 7.", run_id="paused")


if __name__ == "__main__":
    asyncio.run(write_samples())

"""Agents in a process of their own, for tests to kill.

python -m tests.support.agents pause|resume FOLDER URL     three kinds of method, at an Anthropic server
python -m tests.support.agents stall FOLDER [URL | ADDRESS QUEUE]  run "N" stalls after its N-th checkpoint
"""

import asyncio
import itertools
import json
import os
import signal
import sys
from collections import Counter
from collections.abc import AsyncIterator
from datetime import timedelta
from pathlib import Path
from typing import Protocol

from tests.support.flows import chain, hang
from tramai import (
    ApprovalRequired,
    CallEvent,
    ConversationId,
    ModelResponse,
    Private,
    SideEffect,
    ToolContext,
    TramaiEngine,
    Usage,
    ai_service,
    operation,
    resume,
    tool,
)
from tramai.flow import FlowRunner, PostgresRunStore, SqliteRunStore, StageContext
from tramai.flow.execute.stage_runner import StageRunner
from tramai.providers import AnthropicProvider
from tramai.testing import FakeProvider, tool_call
from tramai_memory import SqliteChatMemory

KINDS = ("blocking", "awaited", "streamed")
POINTS = range(1, 13)  # the checkpoints of `working_flow`


def note(folder, *words):
    with open(folder / "done", "a") as file:
        file.write(" ".join(map(str, words)) + "\n")


def done(folder):
    return Counter((folder / "done").read_text().splitlines()) if (folder / "done").exists() else Counter()


def support_service(folder):
    def find(order: int, context: ToolContext) -> str:
        note(folder, context.method, "find", order)
        return "Paid."

    @tool(needs_approval=True)
    def refund(order: int, amount: float, user: Private[str], context: ToolContext) -> str:
        note(folder, context.method, "refund", order, amount, user)
        return "Refunded."

    @ai_service(system="Be kind.", tools=[find, refund])
    class Support(Protocol):
        @operation("{{ text }}")
        def blocking(self, id: ConversationId, text: str, user: Private[str]) -> str: ...

        @operation("{{ text }}")
        async def awaited(self, id: ConversationId, text: str, user: Private[str]) -> str: ...

        @operation("{{ text }}")
        def streamed(
            self, id: ConversationId, text: str, user: Private[str]
        ) -> AsyncIterator[CallEvent[str]]: ...

    return Support


async def value_of(result):
    if isinstance(result, AsyncIterator):
        return [event async for event in result][-1].value
    return result if isinstance(result, str) else await result


async def _approval(step, folder, url):
    provider, memory = (
        AnthropicProvider(base_url=url, api_key="key-1234"),
        SqliteChatMemory(folder / "chat.db"),
    )
    async with TramaiEngine(provider, model="m", memory=memory) as engine:
        support = engine.create(support_service(folder))
        for kind in KINDS:
            method, file = getattr(support, kind), folder / kind
            if step == "resume":
                id, state = json.loads(file.read_text())
                print(await value_of(resume(method, state, {id: True}, user="Lovelace")))
                continue
            try:
                await value_of(method(kind, "Refund order 7.", "Lovelace"))
            except ApprovalRequired as paused:
                file.write_text(json.dumps([paused.calls[0].id, paused.state]))
        if step == "pause":
            os.kill(os.getpid(), signal.SIGKILL)


def working_flow(folder):
    """A stage with two calls: one that reads twice at once and then pays, and one that needs a repair."""

    def model(request):
        run, turn = (
            next(m.content for m in request.messages if m.role == "user").split(),
            len(request.messages),
        )
        note(folder, *run, "request", turn)
        if run[1] == "count":
            return ModelResponse("2" if turn > 2 else "two", usage=Usage(9, 1))
        calls = {1: [tool_call("look", n=1), tool_call("look", n=1)], 4: [tool_call("pay")]}.get(turn, [])
        text = "" if calls else " ".join(each.content for each in request.messages if each.role == "tool")
        return ModelResponse(text, calls, finish_reason="tool_calls" if calls else "stop", usage=Usage(9, 1))

    @tool(side_effect=SideEffect.READ_ONLY)
    async def look(n: int, context: ToolContext) -> str:
        note(folder, context.run_id, "look", context.tool_call_id)
        return "Looked."

    async def pay(context: ToolContext) -> str:
        note(folder, context.run_id, "pay")
        return "Paid."

    @ai_service
    class Agent(Protocol):
        @operation("{{ run }} act", tools=[look, pay])
        async def act(self, id: ConversationId, run: str) -> str: ...

        @operation("{{ run }} count")
        async def count(self, run: str) -> int: ...

    async def work(_: object, agent: Agent, context: StageContext) -> list[object]:
        return [await agent.act(context.run_id, context.run_id), await agent.count(context.run_id)]

    memory = SqliteChatMemory(folder / "chat.db")
    return chain(work, stage={"checkpoint": True}), TramaiEngine(FakeProvider(model), memory=memory), memory


async def _stall(folder, address=None, queue=None):
    begin = StageRunner.__init__

    def stalling(self, root, step, services, emit, record):
        counts = itertools.count(1)

        async def then_stall(event):
            await record(event)
            if str(next(counts)) == step.run_id:
                note(folder, "stalled", step.run_id)
                await hang(None)

        begin(self, root, step, services, emit, then_stall)

    StageRunner.__init__ = stalling
    flow, engine, _ = working_flow(folder)
    if queue is None:
        runs = PostgresRunStore(address, lease=1) if address else SqliteRunStore(folder / "runs.db", lease=1)
        runner = FlowRunner(engine, runs=runs)
        await asyncio.gather(*(runner.run(flow, None, run_id=str(point)) for point in POINTS))
        return
    from temporalio.client import Client

    from tramai.flow.temporal import backend, temporal_worker

    backend._HEARTBEAT_TIMEOUT = timedelta(seconds=3)
    client, soon = await Client.connect(address), timedelta(seconds=1)
    options = {"sticky_queue_schedule_to_start_timeout": soon}
    await temporal_worker(client, engine, flows=[flow], task_queue=queue, **options).run()


if __name__ == "__main__":
    step, folder, *rest = sys.argv[1:]
    asyncio.run(_stall(Path(folder), *rest) if step == "stall" else _approval(step, Path(folder), *rest))

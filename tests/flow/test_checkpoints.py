"""Agents inside a stage, on every kind of runner."""

import asyncio
import contextlib
import itertools
import json
import random
import threading
from typing import Protocol

import pytest

from tests.support.flows import chain, failure_of, hang
from tramai import (
    ConfigurationError,
    ConversationId,
    ModelResponse,
    Private,
    ProviderError,
    Redactor,
    Reject,
    SideEffect,
    Stream,
    ToolContext,
    TramaiEngine,
    Usage,
    ai_service,
    operation,
    tool,
)
from tramai.flow import (
    END,
    START,
    Completed,
    Flow,
    FlowRunner,
    Paused,
    RunError,
    SqliteRunStore,
    StageContext,
)
from tramai.flow.execute.checkpoints import attempt
from tramai.flow.execute.checkpoints.changes import change, changed
from tramai.flow.execute.checkpoints.identity import call_digest
from tramai.testing import FakeProvider, delayed, tool_call
from tramai_memory import MessageWindowChatMemory


@ai_service(provider_retries=0, max_repairs=0)
class Agent(Protocol):
    @operation("{{ plan }}", tools=["shop.*"])
    async def act(self, plan: str, user: Private[str] = "Lovelace") -> str: ...

    @operation("{{ plan }}", tools=["shop.*"])
    def blocking(self, plan: str, user: Private[str] = "Lovelace") -> str: ...

    @operation("{{ plan }}", tools=["shop.*"])
    def stream(self, plan: str, user: Private[str] = "Lovelace") -> Stream[str]: ...

    @operation("{{ plan }}", tools=["shop.*"])
    async def remembered(self, id: ConversationId, plan: str, user: Private[str] = "Lovelace") -> str: ...

    @operation("{{ plan }}")
    async def number(self, plan: str) -> int: ...


class Shop:
    """A model that follows a plan such as "look pay+refund": a round for each word, and then it sums up."""

    def __init__(self, **engine):
        self.ran, self.contexts, self.faults, self.stalls = [], [], {}, set()
        self.provider = FakeProvider(self.reply)
        tools = [
            self.tool("look", side_effect=SideEffect.READ_ONLY),
            self.tool("pay", side_effect=SideEffect.WRITE),
            self.tool("put", side_effect=SideEffect.WRITE, idempotent=True),
            self.tool("refund", needs_approval=True),
        ]
        self.engine = TramaiEngine(self.provider, tools=tools, circuit_breaker=None, **engine)

    def tool(self, name, **traits):
        async def run(n: int, user: Private[str], context: ToolContext) -> str:
            self.ran.append(name)
            self.contexts.append(context)
            if name in self.stalls:
                self.stalls.remove(name)
                await hang(None)
            await asyncio.sleep(0.01)
            return f"{name} sk-1"

        return tool(name=f"shop.{name}", **traits)(run)

    def reply(self, request):
        if fault := self.faults.get(len(self.provider.requests)):
            return fault
        start = max(n for n, each in enumerate(request.messages) if each.role == "user")
        plan, turn = request.messages[start].content.split("|")[0].split(), request.messages[start:]
        done = sum(each.role == "assistant" for each in turn)
        if done == len(plan):
            return ModelResponse(
                ",".join(m.content[:4] for m in turn if m.role == "tool") or "-", usage=Usage(9, 1)
            )
        calls = [tool_call(f"shop_{name}", n=done) for name in plan[done].split("+")]
        return ModelResponse(f"{done}. ", calls, finish_reason="tool_calls", usage=Usage(9, 1))

    @property
    def asked(self):
        return len(self.provider.requests)


async def act(plan: str, agent: Agent) -> str:
    return await agent.act(plan)


def blocking(plan: str, agent: Agent) -> str:
    return agent.blocking(plan)


async def streaming(plan: str, agent: Agent) -> str:
    return "".join([piece async for piece in agent.stream(plan)])


def agent_flow(stage, **settings):
    return chain(stage, stage={"checkpoint": True, **settings})


@pytest.fixture
def shop():
    made = Shop(memory=MessageWindowChatMemory(), interceptors=[Redactor("sk-1", "#", max_length=4)])
    yield made
    made.engine.close()


@pytest.fixture
def local(shop, monkeypatch):
    monkeypatch.setattr(attempt, "PATIENCE", 0.05)
    return FlowRunner(shop.engine)


@pytest.mark.parametrize(("stage", "before"), [(act, ""), (blocking, ""), (streaming, "0. 1. ")])
async def test_a_call_that_raised_goes_on_after_its_last_finished_tool(start, shop, stage, before):
    shop.faults[3] = ProviderError("Down.", status=500)
    flow = agent_flow(stage)
    runner = await start(flow, engine=shop.engine)
    assert failure_of(await runner.run(flow, "look pay", run_id="r"))[0] == "stage_error"
    result = await runner.resume(flow, "r")
    assert "".join(result.output.split()) == "".join(f"{before}look,pay".split())
    assert (shop.ran, shop.asked, result.usage) == (["look", "pay"], 4, Usage(27, 3))
    assert {(each.run_id, each.step_id) for each in shop.contexts} == {("r", f"{stage.__name__}#1")}
    events = (await runner.journal("r")).events
    checkpoints = json.dumps([each.data for each in events if each.kind == "step.checkpoint"])
    assert "pay #" in checkpoints and "sk-1" not in checkpoints and "Lovelace" not in checkpoints


@pytest.mark.parametrize("stage", [act, blocking])
async def test_a_tool_waits_for_approval_and_runs_once(start, shop, stage):
    flow = agent_flow(stage)
    runner = await start(flow, engine=shop.engine)
    paused = await runner.run(flow, "pay look+refund+refund", run_id="r")
    first, second = paused.requests
    assert (first.value, shop.ran) == ({"tool": "shop.refund", "arguments": {"n": 1}}, ["pay"])
    with pytest.raises(RunError):
        await runner.resume(flow, "r", answers={first.id: "maybe"})
    paused = await runner.resume(flow, "r", answers={first.id: True})
    assert (paused.requests, shop.ran) == ([second], ["pay"])
    with pytest.raises(RunError):
        await runner.resume(flow, "r", answers={first.id: True})
    result = await runner.resume(flow, "r", answers={second.id: False})
    assert (result.output, shop.ran) == ("pay ,look,refu,Appr", ["pay", "look", "refund"])
    assert (shop.asked, result.usage) == (3, Usage(27, 3))


async def test_a_stream_that_paused_gives_the_text_of_an_unbroken_one(local, shop):
    flow = agent_flow(streaming)
    paused = await local.run(flow, "look refund", run_id="r")
    result = await local.resume(flow, "r", answers={paused.requests[0].id: True})
    unbroken = await local.run(flow, "look put")
    assert result.output == unbroken.output.replace("put ", "refu")


async def test_the_start_of_each_tool_with_an_effect_is_journalled(local):
    await local.run(agent_flow(act), "put+put", run_id="r")
    turns = [
        each.data["turn"] for each in (await local.journal("r")).events if each.kind == "step.checkpoint"
    ]
    assert sum('"begun"' in each for each in turns) == 2


async def test_an_interrupted_tool_is_of_unknown_outcome_until_it_is_forced(start, shop):
    shop.stalls.add("pay")

    async def impatient(plan: str, agent: Agent) -> str:
        call = asyncio.ensure_future(agent.act(plan))
        while not call.done() and shop.ran[-1:] != ["pay"]:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        if shop.ran.count("pay") == 1 and not call.done():
            call.cancel()
            await asyncio.wait([call])
            return "Gave up."
        return await call

    flow = agent_flow(impatient, retries=3)
    runner = await start(flow, engine=shop.engine)
    failed = await runner.run(flow, "put pay", run_id="r")
    assert (failed.failure.code, "'shop.pay'" in failed.failure.message) == ("outcome_unknown", True)
    assert (failure_of(await runner.resume(flow, "r"))[0], shop.ran) == ("outcome_unknown", ["put", "pay"])
    shop.ran.append("forced")
    assert (await runner.resume(flow, "r", force=True)).output == "put ,pay "
    assert (shop.ran[3:], shop.asked) == (["pay"], 3)
    assert shop.contexts[1].idempotency_key == shop.contexts[2].idempotency_key


@pytest.mark.parametrize(("name", "outcome"), [("pay", "outcome_unknown"), ("put", None), ("look", None)])
async def test_after_a_timeout_only_a_tool_that_may_run_twice_does(local, shop, name, outcome):
    shop.stalls.add(name)
    result = await local.run(agent_flow(act, timeout=0.5, retries=3), name)
    assert (None if isinstance(result, Completed) else result.failure.code) == outcome
    assert shop.ran == [name] * (1 if outcome else 2)


async def test_a_plain_stage_that_outlives_its_timeout_starts_no_tool(local, shop):
    shop.faults[1] = delayed(0.3, tool_call("shop_pay", n=0))
    ended = threading.Event()

    def slow(plan: str, agent: Agent) -> str:
        try:
            return agent.blocking(plan)
        finally:
            ended.set()

    assert failure_of(await local.run(agent_flow(slow, timeout=0.05), "pay"))[0] == "timeout"
    assert (await asyncio.to_thread(ended.wait, 30), shop.ran) == (True, [])


@pytest.mark.parametrize("recording", ["events", "forensic"])
async def test_approvals_of_a_map_are_answered_at_once_and_each_only_once(shop, tmp_path, recording):
    flow = Flow("map")
    flow.route(START, to=flow.stage(act, checkpoint=True), each=lambda plans: plans, join=END)
    with SqliteRunStore(tmp_path / "runs.db") as runs:
        runner = FlowRunner(shop.engine, runs=runs)
        paused = await runner.run(flow, ["refund"] * 3, run_id="r", recording=recording)
        answers = [runner.answer(flow, "r", each.id, True) for each in paused.requests * 2]
        refused = [each for each in await asyncio.gather(*answers, return_exceptions=True) if each]
        assert [type(each) for each in refused] == [RunError] * 3
        assert (await runner.resume(flow, "r")).output == ["refu"] * 3
    assert (shop.ran, shop.asked) == (["refund"] * 3, 6)


async def test_no_except_prevents_a_pause_and_waiting_uses_no_retry(local, shop):
    attempts = []

    async def stubborn(plan: str, agent: Agent, context: StageContext) -> str:
        attempts.append(context.attempt)
        for _ in range(2):
            with contextlib.suppress(BaseException):
                return await agent.act(plan)
        return "Swallowed."

    flow = agent_flow(stubborn)
    paused = await local.run(flow, "refund", run_id="r")
    result = await local.resume(flow, "r", answers={paused.requests[0].id: True})
    assert (result.output, attempts, shop.ran) == ("refu", [1, 1], ["refund"])


async def test_a_pause_waits_for_running_tools_and_each_round_goes_on_by_itself(shop):
    async def several(plans: list[str], agent: Agent) -> list[str]:
        async with asyncio.TaskGroup() as group:
            calls = [group.create_task(agent.act(plan)) for plan in plans]
        return [each.result() for each in calls]

    flow, runner = agent_flow(several), FlowRunner(shop.engine)
    paused = await runner.run(flow, ["pay put", "refund|a", "refund|b"], run_id="r")
    first, second = paused.requests
    assert shop.ran == ["pay", "put"]
    paused = await runner.resume(flow, "r", answers={first.id: True})
    assert (paused.requests, shop.ran.count("refund")) == ([second], 1)
    result = await runner.resume(flow, "r", answers={second.id: True})
    assert (result.output, sorted(shop.ran)) == (
        ["pay ,put ", "refu", "refu"],
        ["pay", "put", "refund", "refund"],
    )
    assert (shop.asked, result.usage) == (7, Usage(63, 7))


async def test_calls_are_known_by_their_arguments_and_not_by_their_order(local, shop):
    async def twice(_: object, agent: Agent, context: StageContext) -> list[str]:
        plans = ["look", "look", "look look"][:: 1 if context.attempt == 1 else -1]
        answers = [await agent.act(plan, user=f"user {context.attempt}") for plan in plans]
        if context.attempt == 1:
            raise OSError
        return answers

    result = await local.run(agent_flow(twice, retries=1), None)
    assert (result.output, shop.asked, result.usage) == (["look,look", "look", "look"], 7, Usage(63, 7))


async def test_a_call_that_acted_must_be_made_again_before_anything_else_acts(local, shop):
    numbers = itertools.count()
    shop.faults[2] = ProviderError("Down.", status=500)

    async def unsteady(plan: str, agent: Agent) -> str:
        return await agent.act(f"{plan}|{next(numbers)}")

    flow = agent_flow(unsteady, retries=3)
    failure = (await local.run(flow, "pay", run_id="r")).failure
    assert (failure.code, failure.message.count("Agent.act"), shop.ran) == ("outcome_unknown", 2, ["pay"])
    assert (await local.resume(flow, "r", force=True)).output == "pay "
    assert shop.ran == ["pay", "pay"]


async def test_a_stage_cannot_complete_without_the_call_that_acted(local):
    async def forgetful(plan: str, agent: Agent, context: StageContext) -> str:
        if context.attempt == 1:
            raise OSError(await agent.act(plan))
        return "Skipped."

    assert failure_of(await local.run(agent_flow(forgetful, retries=1), "pay"))[0] == "outcome_unknown"
    assert (await local.run(agent_flow(forgetful, retries=1), "look")).output == "Skipped."


async def test_after_a_rejection_the_model_is_asked_afresh_and_no_effect_is_repeated(start, shop):
    async def judged(plan: str, agent: Agent, context: StageContext) -> str:
        answer = await agent.act(f"{plan} refund|{context.feedback}" if context.feedback else plan)
        if not context.feedback:
            raise Reject("Refund too.")
        return answer

    flow = agent_flow(judged, retries=1)
    runner = await start(flow, engine=shop.engine)
    paused = await runner.run(flow, "look pay", run_id="r")
    result = await runner.resume(flow, "r", answers={paused.requests[0].id: True})
    assert (result.output, shop.ran) == ("look,pay ,refu", ["look", "pay", "look", "refund"])


async def test_a_reply_that_was_not_valid_is_asked_for_again_by_a_retry(local, shop):
    async def count(plan: str, agent: Agent) -> int:
        return await agent.number(plan)

    shop.faults |= {1: "many", 2: "7"}
    assert (await local.run(agent_flow(count, retries=1), "")).output == 7


async def test_a_turn_is_stored_once_even_if_storing_is_what_failed():
    class Flaky(MessageWindowChatMemory):
        def append(self, id, messages):
            super().append(id, messages)
            if faults.pop():
                raise OSError

    async def chat(plan: str, agent: Agent, context: StageContext) -> str:
        answers = [await agent.remembered("c", plan) for _ in range(2)]
        if context.attempt < 3:
            raise OSError
        return answers[1]

    faults, memory = [True, False], Flaky()
    shop = Shop(memory=memory)
    assert (await FlowRunner(shop.engine).run(agent_flow(chat, retries=2), "pay")).output == "pay "
    assert (len(memory.load("c")), shop.ran) == (8, ["pay", "pay"])


async def test_a_flow_used_as_a_tool_goes_on_under_its_first_run_id():
    ran, stalls = [], [False, True]

    async def first(input: int) -> int:
        ran.append("first")
        return input

    async def second(input: int) -> int:
        return await hang(input) if stalls.pop() else input + 1

    async def outer(plan: str, agent: Agent) -> str:
        return await agent.act(plan)

    engine = TramaiEngine(
        FakeProvider([tool_call("shop.child", input=1), "Done."]), memory=MessageWindowChatMemory()
    )
    runner = FlowRunner(engine)
    engine.tools.register(
        runner.as_tool(chain(first, second, name="child"), description="", name="shop.child")
    )
    assert (await runner.run(agent_flow(outer, timeout=0.5, retries=3), "Go")).output == "Done."
    assert (ran, len(await runner.list_runs())) == (["first"], 2)


async def test_a_flow_used_as_a_tool_is_waited_for_while_another_has_it():
    began, go_on = asyncio.Event(), asyncio.Event()

    async def slow(input: int) -> int:
        began.set()
        await go_on.wait()
        return input + 1

    runner, child = FlowRunner(), chain(slow)
    other = asyncio.create_task(runner.run(child, 1, run_id="key"))
    await began.wait()
    asyncio.get_running_loop().call_later(0.05, go_on.set)
    assert await runner.as_tool(child, description="")(1, ToolContext("S", "m", idempotency_key="key")) == 2
    assert (await other).output == 2


async def test_without_a_checkpoint_a_pause_fails_the_step_and_is_not_retried(local, shop):
    failure = (await local.run(chain(act, stage={"retries": 2}), "refund")).failure
    assert (failure.error_type, "checkpoint=True" in failure.message, shop.asked) == (
        "ApprovalRequired",
        True,
        1,
    )


async def test_misuses_are_reported_with_their_fix(local):
    async def blocks(plan: str, agent: Agent) -> str:
        return agent.blocking(plan)

    assert "plain `def`" in (await local.run(agent_flow(blocks), "pay")).failure.message
    with pytest.raises(ConfigurationError, match="rerun=False forbids a checkpoint"):
        agent_flow(act, rerun=False).check()


async def test_a_definition_turns_checkpoints_on(local):
    spec = {
        "name": "defined",
        "stages": {"act": {"function": "act", "checkpoint": True}},
        "routes": [{"from": "START", "to": "act"}, {"from": "act", "to": "END"}],
    }
    assert isinstance(await local.run(Flow.from_spec(spec, stages={"act": act}), "refund"), Paused)


def test_a_call_has_one_digest_whatever_the_order_of_its_sets_and_dictionaries(shop):
    method = shop.engine.create(Agent).act.__func__._binding.operation
    plans = [{"a": {1, 9, 17}, "b": b"x"}, {"b": b"x", "a": {17, 9, 1}}, {"a": [1, 9, 17], "b": b"y"}]
    first, same, other = (call_digest(method, {"plan": plan}) for plan in plans)
    assert first == same != other


def test_any_change_between_json_values_can_be_made_again():
    def value(depth):
        kind = chance.randrange(4 if depth else 2)
        if kind < 2:
            return chance.choice([None, "a", "b"])
        members = [value(depth - 1) for _ in range(chance.randrange(4))]
        return members if kind == 2 else dict(zip("xyz", members, strict=False))

    chance = random.Random(1)
    for _ in range(2000):
        old, new = value(3), value(3)
        before = json.dumps(old)
        assert (changed(old, json.loads(json.dumps(change(old, new)))), json.dumps(old)) == (new, before)


async def test_a_step_goes_on_from_its_checkpoints_after_a_deploy_drops_the_setting(local, shop):
    [request] = (await local.run(agent_flow(act), "pay refund", run_id="r")).requests
    result = await local.resume(chain(act), "r", answers={request.id: True})
    assert (result.output, shop.ran) == ("pay ,refu", ["pay", "refund"])


@pytest.mark.parametrize("answer", ["y", "true", 1, 1.0])
async def test_only_a_bool_answers_an_approval(local, shop, answer):
    [request] = (await local.run(flow := agent_flow(act), "refund", run_id="r")).requests
    with pytest.raises(RunError, match="True or False"):
        await local.answer(flow, "r", request.id, answer)
    with pytest.raises(RunError, match="True or False"):
        await local.resume(flow, "r", answers={request.id: answer})
    assert shop.ran == []

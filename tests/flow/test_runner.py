"""What only the runner in this process has."""

import asyncio

import pytest

from tests.support.flows import chain, hang, same
from tests.support.services import Desk, Person
from tramai import (
    ConfigurationError,
    ModelResponse,
    StoreError,
    ToolCall,
    TramaiEngine,
    call_options,
    with_options,
)
from tramai.flow import END, START, Flow, FlowRunner, Journal, RunError, StageContext
from tramai.testing import FakeProvider
from tramai_memory import MessageWindowChatMemory


@pytest.mark.parametrize("awaited", [False, True])
async def test_events_arrive_while_the_stage_still_runs(awaited):
    heard, seen = asyncio.Event(), []

    async def talks(_, context: StageContext):
        await asyncio.to_thread(context.say, "Working.")
        await heard.wait()

    def listen(event):
        seen.append(event.kind)
        if event.data.get("text") == "Working.":
            heard.set()
            raise ValueError("A listener's bug changes nothing.")
        return asyncio.sleep(0) if awaited else None

    await FlowRunner().run(chain(talks), None, on_event=listen)
    assert seen == [
        "run.started",
        "route.taken",
        "step.started",
        "message",
        "step.completed",
        "run.completed",
    ]


async def test_a_run_with_no_recording_leaves_nothing_but_can_be_cancelled():
    runner, started = FlowRunner(recording="off"), asyncio.Event()
    assert (await runner.run(chain(same), 1, run_id="r")).output == 1
    assert await runner.list_runs() == []
    with pytest.raises(RunError):
        await runner.resume(chain(same), "r")
    running = asyncio.create_task(runner.run(chain(hang), 1, run_id="r", on_event=lambda _: started.set()))
    await started.wait()
    await runner.cancel("r", reason="enough")
    assert (await running).reason == "enough"


async def test_runs_are_listed_newest_first_and_deleted():
    runner = FlowRunner()
    await runner.run(chain(same), 1, run_id="a")
    await runner.run(chain(same, output=int), "x", run_id="b")
    assert [(run.run_id, run.status) for run in await runner.list_runs()] == [
        ("b", "failed"),
        ("a", "completed"),
    ]
    await runner.delete("b")
    assert [run.run_id for run in await runner.list_runs()] == ["a"]


async def test_an_interrupted_stage_that_must_not_run_twice_waits_for_force():
    runner, started, ran = FlowRunner(), asyncio.Event(), []

    async def pay(_):
        ran.append(1)
        started.set()
        return await hang(None) if len(ran) == 1 else "paid"

    flow = chain(pay, stage={"rerun": False}, retries=3)
    running = asyncio.create_task(runner.run(flow, 1, run_id="r"))
    await started.wait()
    running.cancel()
    await asyncio.wait([running])
    assert [(await runner.resume(flow, "r")).failure.code for _ in range(2)] == ["outcome_unknown"] * 2
    assert ((await runner.resume(flow, "r", force=True)).output, len(ran)) == ("paid", 2)


async def test_a_resume_follows_the_recorded_route_though_the_code_has_changed():
    def define(goes_left):
        flow = Flow("sides")
        flow.route(START, when=lambda _: goes_left, to=flow.pause("left"))
        flow.route(START, to=flow.pause("right"))
        return flow

    runner = FlowRunner()
    await runner.run(define(True), 1, run_id="r")
    assert (await runner.resume(define(False), "r", answers={"left#1": "done"})).output == "done"


async def test_a_stage_does_not_see_its_callers_conversation():
    async def ask(text: str, desk: Desk) -> str:
        return await desk.ask(text)

    memory = MessageWindowChatMemory()
    with call_options(conversation_id="c"):
        result = await FlowRunner(TramaiEngine(FakeProvider(["ok"]), memory=memory)).run(chain(ask), "Hi")
    assert (result.output, memory.load("c")) == ("ok", [])


async def test_a_flow_is_a_tool_whose_exceptions_stay_private():
    def age(person: Person) -> int:
        return {"Ana": person.age}[person.name]

    calls = [
        ToolCall(name, "chain", f'{{"input": {{"name": "{name}", "age": 3}}}}') for name in ("Ana", "Bo")
    ]
    provider = FakeProvider([ModelResponse("", calls), "Three."])
    engine = TramaiEngine(provider)
    tool = FlowRunner(engine).as_tool(chain(age, input=Person), description="Finds an age.")
    await with_options(engine.create(Desk), tools=[tool]).ask("How old?")
    assert provider.requests[0].tools[0].description == "Finds an age."
    assert [message.content for message in provider.requests[1].messages[-2:]] == [
        "3",
        "The flow failed: stage_error.",
    ]


def test_every_mistake_in_a_flow_is_listed():
    flow = Flow("bad", max_steps=0)
    a, b, merge, spin = (flow.stage(same, name=name) for name in ("a", "b", "merge", "spin"))
    flow.stage(same, name="a")
    flow.stage(same, name="lonely")
    flow.stage(lambda value, extra: value)
    flow.stage(same, name="once", retries=1, rerun=False)
    flow.include(flow, scope="borrow")
    flow.route(START, to=[a, b], join=merge)
    flow.route(a, to=merge)
    flow.route(b, to=[spin, "mrege"])
    flow.route(b, on_error="timeuot", to=Flow("other").stage(same))
    flow.route(spin, to=spin, when=same)
    with pytest.raises(ConfigurationError) as caught:
        flow.check()
    for words in (
        "max_steps must be",
        "a: Two stages",
        "lonely: No route leads here",
        "pass name=",
        "Nothing fills its parameter 'extra'",
        "forbids retries",
        "scope must be",
        "cannot include itself",
        "routes to its join",
        "needs join=",
        "Did you mean 'merge'",
        "Did you mean 'timeout'",
        "not a stage of this flow",
        "when= must be a plain",
        "no way to end from spin",
    ):
        assert words in str(caught.value)


async def test_a_flow_is_checked_before_it_runs():
    def ask(text: str, desk: Desk): ...

    with pytest.raises(ConfigurationError, match="no entry"):
        await FlowRunner().run(Flow("empty"), 1)
    with pytest.raises(ConfigurationError, match="Give the runner an engine"):
        await FlowRunner().run(chain(ask), "Hi")
    with pytest.raises(ConfigurationError, match="Did you mean 'when'"):
        Flow("typo").route(START, to=END, whenn=bool)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[]", "not a journal"),
        ('{"version": 2, "run_id": "r", "events": []}', "Upgrade"),
        ('{"version": 1, "run_id": "r", "events": [{"kind": "run.started", "time": 0}]}', "damaged"),
    ],
)
def test_a_journal_that_cannot_be_read_says_why(text, words):
    with pytest.raises(StoreError, match=words):
        Journal.from_json(text)

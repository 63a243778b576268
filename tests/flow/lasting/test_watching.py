"""Giving outputs, emitted events, spans, logs, the calls of unfinished stages, and runs that steps start."""

import asyncio
import threading
from typing import Protocol

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.flows import chain, hang, same
from tramai import ModelResponse, Price, TramaiEngine, Usage, ai_service, call_options, operation
from tramai.flow import END, START, Flow, FlowRunner, RunError, StageContext
from tramai.otel import OpenTelemetryObserver
from tramai.testing import FakeProvider, delayed, tool_call


@ai_service(model="m")
class Agent(Protocol):
    @operation("{{ text }}")
    async def ask(self, text: str) -> str: ...

    @operation("{{ text }}")
    def ask_now(self, text: str) -> str: ...


async def ask(text: str, agent: Agent) -> str:
    return await agent.ask(text)


async def charge(amount: int) -> int:
    raise ConnectionError("The reply was lost.")


async def test_a_failed_stage_can_be_given_its_output(serve):
    flow = chain(same, charge, stage={"rerun": False})
    runner = await serve(flow)
    await runner.run(flow, 5, run_id="r")
    for outputs, words in [
        ({"same#1": 1}, "Such steps: charge#1"),
        ({"charge#1": "x"}, "not valid"),
        ([1], "as a key"),
    ]:
        with pytest.raises(RunError, match=words):
            await runner.resume(flow, "r", outputs=outputs)
    assert (await runner.resume(flow, "r", outputs={"charge#1": "7"})).output == 7
    assert [each.step_id for each in (await runner.journal("r")).events if each.data.get("given")] == [
        "charge#1"
    ]


async def test_a_failure_that_a_route_took_cannot_be_given_an_output():
    flow, runner = Flow("outer"), FlowRunner()
    flow.route(START, to=flow.include(chain(charge)))
    flow.route("chain", on_error=True, to=flow.pause("ask"))
    await runner.run(flow, 5, run_id="r")
    for id in ("chain#1/charge#1", "chain#1", "ask#1"):
        with pytest.raises(RunError, match="Such steps: none"):
            await runner.resume(flow, "r", outputs={id: 1})


async def test_emitted_data_is_shown_at_once_and_not_journalled():
    events, seen = [], threading.Event()

    def write(_, context: StageContext) -> int:
        context.emit({"token": "Hi"})
        assert seen.wait(10)
        return context.attempt

    def listen(event):
        if event.kind == "emitted":
            events.append((event.data, event.run_id, event.sequence))
            seen.set()

    runner = FlowRunner()
    await runner.run(chain(write, retries=1, validate=lambda n: n == 2), 1, run_id="r", on_event=listen)
    assert events == [({"data": {"token": "Hi"}, "attempt": n}, "r", None) for n in (1, 2)]
    assert "emitted" not in {each.kind for each in (await runner.journal("r")).events}


async def test_a_run_and_its_resume_are_linked_spans_with_their_steps(serve):
    exporter, provider, flow = InMemorySpanExporter(), TracerProvider(), Flow("f")
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    observer = OpenTelemetryObserver(tracer_provider=provider)
    flow.route(START, to=flow.stage(same))
    flow.route("same", to=flow.pause("wait"))
    flow.route("wait", to=flow.stage(ask))
    runner = await serve(flow, engine=TramaiEngine(FakeProvider(["ok"]), observers=[observer]))
    with call_options(observers=[observer]), provider.get_tracer("app").start_as_current_span("request"):
        await runner.run(flow, 1, run_id="r")
        await runner.resume(flow, "r", answers={"wait#1": "Go."})
    spans = {span.name: span for span in exporter.get_finished_spans()}
    line = ["invoke_agent Agent.ask", "step ask", "resume f", "request"]
    for child, parent in [*zip(line, line[1:]), ("step same", "run f"), ("run f", "request")]:  # noqa: B905, RUF007
        assert spans[child].parent.span_id == spans[parent].context.span_id
    assert [link.context.span_id for link in spans["resume f"].links] == [spans["run f"].context.span_id]
    assert {spans[name].attributes["tramai.run_id"] for name in ("run f", "resume f", "step ask")} == {"r"}


async def test_a_stages_exception_is_logged_with_its_traceback(caplog):
    await FlowRunner().run(chain(charge), 1, run_id="r")
    assert "tramai.stage_failed run_id=r step_id=charge#1" in caplog.text
    assert "in charge" in caplog.text


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_stopped_stage_keeps_its_calls_and_one_in_flight_has_no_known_cost(is_async):
    in_flight, flow = threading.Event(), Flow("f")

    def model(request):
        if "SECOND" not in request.messages[-1].content:
            return ModelResponse("One.", usage=Usage(10, 2))
        in_flight.set()
        return delayed(60, "Two.")

    def plain(_, agent: Agent) -> str:
        return agent.ask_now("FIRST") + agent.ask_now("SECOND")

    async def awaiting(_, agent: Agent) -> str:
        return await agent.ask("FIRST") + await agent.ask("SECOND")

    async def fail(_):
        await asyncio.to_thread(in_flight.wait, 10)
        raise ValueError

    flow.route(START, to=[flow.stage(awaiting if is_async else plain), flow.stage(fail)], join=END)
    engine = TramaiEngine(FakeProvider(model), prices={"m": Price(input=3, output=15)})
    runner = FlowRunner(engine, recording="forensic")
    result = await runner.run(flow, None, run_id="r")
    assert (result.usage.output_tokens, result.cost) == (2, None)
    page = (await runner.journal("r")).to_html()
    assert "FIRST" in page
    assert "SECOND" in page


@pytest.mark.parametrize("recording", ["replay", "forensic"])
async def test_only_a_forensic_replay_has_a_tools_traceback(recording):
    def look_up() -> str:
        """Look it up."""
        raise ConnectionError("The login was refused.")

    runner = FlowRunner(TramaiEngine(FakeProvider([tool_call("look_up"), "Unknown."])), recording=recording)
    await runner.run(chain(ask, stage={"tools": [look_up]}), "Who?", run_id="r")
    assert ("in look_up" in (await runner.journal("r")).to_html()) == (recording == "forensic")


@pytest.mark.parametrize("state", ["running", "paused"])
async def test_cancelling_a_run_cancels_those_that_its_tools_started(serve, state):
    child, parent, own, began = Flow("child", input=int), Flow("parent"), FlowRunner(), asyncio.Event()

    async def slow(value):
        began.set()
        await hang(value)

    child.route(START, to=child.stage(slow) if state == "running" else child.pause("wait"))
    parent.route(START, to=parent.stage(ask, tools=[own.as_tool(child, description="Helps.")]))
    parent.route("ask", to=parent.pause("wait"))
    runner = await serve(parent, engine=TramaiEngine(FakeProvider([tool_call("child", input=1), "Begun."])))
    run = asyncio.ensure_future(runner.run(parent, "Go.", run_id="r"))
    await (began.wait() if state == "running" else run)
    await runner.cancel("r", reason="enough")
    await run
    assert [each.status for each in await own.list_runs()] == ["cancelled"]

"""Spans and metrics, read back from the real SDK."""

import asyncio
import json

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode

from tests.support.services import KINDS, Desk, ask_by
from tramai import (
    CallContext,
    CallReport,
    ModelResponse,
    Price,
    ProviderError,
    ToolCall,
    TramaiEngine,
    Usage,
    with_options,
)
from tramai.otel import OpenTelemetryObserver
from tramai.testing import FakeProvider, delayed, streamed

HELLO = ModelResponse("Hello there", usage=Usage(10, 5, cache_read_tokens=4))


class Sdk:
    def __init__(self, **options):
        exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        traces = TracerProvider(shutdown_on_exit=False)
        traces.add_span_processor(SimpleSpanProcessor(exporter))
        self.tracer, self.spans = traces.get_tracer("app"), exporter.get_finished_spans
        meters = MeterProvider([self._reader], shutdown_on_exit=False)
        self.observer = OpenTelemetryObserver(tracer_provider=traces, meter_provider=meters, **options)

    def engine(self, replies, **options):
        return TramaiEngine(FakeProvider(replies), model="m", observers=[self.observer], **options)

    def points(self, name, by):
        (scope,) = self._reader.get_metrics_data().resource_metrics[0].scope_metrics
        (metric,) = [each for each in scope.metrics if each.name == name]
        return {point.attributes.get(by): point for point in metric.data.data_points}

    def text(self):
        return "".join(span.to_json() for span in self.spans())


@pytest.mark.parametrize("kind", KINDS)
async def test_attempts_nest_under_the_call_and_the_call_under_its_caller(kind):
    sdk = Sdk()
    async with sdk.engine([ProviderError("Busy", status=503), HELLO]) as engine:
        with sdk.tracer.start_as_current_span("request"):
            await ask_by(kind, with_options(engine.create(Desk), temperature=0.5))
    failed, answered, call, request = sdk.spans()
    assert call.parent.span_id == request.context.span_id
    assert failed.parent.span_id == answered.parent.span_id == call.context.span_id
    assert (failed.attributes["error.type"], failed.status.status_code) == ("503", StatusCode.ERROR)
    assert (answered.name, answered.kind) == ("chat m", SpanKind.CLIENT)
    assert answered.attributes["gen_ai.request.temperature"] == 0.5
    assert answered.attributes["gen_ai.usage.cache_read.input_tokens"] == 4
    assert call.status.is_ok and call.attributes["tramai.attempts"] == 2
    assert "tramai.retry.scheduled" in [event.name for event in call.events]
    tokens = sdk.points("gen_ai.client.token.usage", "gen_ai.token.type")
    assert {name: point.sum for name, point in tokens.items()} == {"input": 10, "output": 5}
    assert set(sdk.points("gen_ai.client.operation.duration", "error.type")) == {"503", None}
    names = {name for span in sdk.spans() for name in span.attributes if name.startswith("gen_ai.")}
    assert names <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


async def test_spans_end_when_a_stream_is_left():
    sdk = Sdk()
    unfinished = streamed("Hel", delayed(60, "lo"))
    async with sdk.engine([unfinished]) as engine, engine.create(Desk).stream("Hi") as stream:
        await stream.start()
    ends = [(span.attributes["error.type"], span.status.is_ok) for span in sdk.spans()]
    assert ends == [("CancelledError", True)] * 2


async def test_a_shared_request_is_counted_once_when_its_first_caller_is_cancelled():
    sdk, gate = Sdk(), asyncio.Event()

    async def reply(_):
        await gate.wait()
        return HELLO

    async with sdk.engine(reply) as engine:
        desk = with_options(engine.create(Desk), cacheable=True)
        first, second = (asyncio.create_task(desk.ask("Hi")) for _ in range(2))
        await asyncio.sleep(0.05)
        first.cancel()
        await asyncio.wait([first])
        gate.set()
        await second
        await desk.ask("Hi")
    assert [span.name for span in sdk.spans()] == ["chat m"] + ["invoke_agent Desk.ask"] * 3
    assert sdk.points("gen_ai.client.token.usage", "gen_ai.token.type")["input"].sum == 10
    assert sdk.points("tramai.call.duration", "tramai.cached")[True].count == 1


@pytest.mark.parametrize("capture", [False, True])
async def test_text_is_recorded_only_on_request(capture):
    sdk = Sdk(capture_content=capture)
    async with sdk.engine(['{"age": "secret"}', ProviderError("Bad: secret", status=400)]) as engine:
        with pytest.raises(ProviderError):
            await engine.create(Desk).person("secret")
    first, _, call = sdk.spans()
    assert (call.attributes["error.type"], call.status.status_code) == ("400", StatusCode.ERROR)
    assert ("secret" in sdk.text()) == capture
    if capture:
        assert json.loads(first.attributes["gen_ai.input.messages"])[-1]["role"] == "user"
        (output,) = json.loads(first.attributes["gen_ai.output.messages"])
        assert output["parts"] == [{"type": "text", "content": '{"age": "secret"}'}]


@pytest.mark.parametrize(("capture", "outcome"), [(False, "ok"), (True, "timeout")])
def test_a_tool_run_is_a_span(capture, outcome):
    sdk = Sdk(capture_content=capture)
    observation = sdk.observer.on_call_started(CallContext("Desk", "ask"))
    event = {"tool": "find", "tool_call_id": "c1", "started_at": 1.0, "duration": 0.25, "outcome": outcome}
    observation.on_engine_event("tramai.tool.called", event | {"arguments": "secret", "result": "secret"})
    observation.on_call_completed(CallReport())
    tool, call = sdk.spans()
    assert (tool.name, tool.parent.span_id) == ("execute_tool find", call.context.span_id)
    assert tool.end_time - tool.start_time == 250_000_000
    assert tool.attributes.get("error.type", "ok") == outcome
    assert sdk.text().count("secret") == 2 * capture


async def test_cost_is_recorded_on_request():
    sdk = Sdk(record_cost=True)
    async with sdk.engine([HELLO], prices={"m": Price(input=1, output=2)}) as engine:
        await engine.create(Desk).ask("Hi")
    assert sdk.spans()[-1].attributes["tramai.cost"] == pytest.approx(20e-6)


def calling(*names):
    return ModelResponse("", [ToolCall(name, name, "{}") for name in names], finish_reason="tool_calls")


async def test_tool_spans_show_what_ran_and_when():
    sdk, hanging = Sdk(), asyncio.Event()

    def first(): ...

    async def second():
        await asyncio.sleep(0.01)

    async def hang():
        hanging.set()
        await asyncio.Future()

    replies = [calling("first", "second"), "no person", calling("first", "hang")]
    async with sdk.engine(replies) as engine:
        desk = with_options(engine.create(Desk), tools=[first, second, hang])
        task = asyncio.ensure_future(desk.person("Hi"))
        await hanging.wait()
        task.cancel()
        await asyncio.wait([task])
    one, two, cut = (span for span in sdk.spans() if span.name.startswith("execute_tool"))
    assert one.start_time < one.end_time < two.start_time + 1_000_000 < two.end_time
    assert (cut.name, cut.attributes["error.type"]) == ("execute_tool hang", "cancelled")
    assert cut.status.is_ok
    assert "tramai.tool.reused" in [event.name for event in sdk.spans()[-1].events]

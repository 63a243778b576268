"""Spans and metrics by OpenTelemetry's GenAI conventions."""

import asyncio
import json
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tramai.core.errors import ProviderError
from tramai.core.extras import require
from tramai.core.messages import Message, ModelRequest, ModelResponse
from tramai.core.plugins import CallContext, Observation
from tramai.core.results import CallReport
from tramai.core.usage import Usage

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Span, TracerProvider

__all__ = ["OpenTelemetryObserver"]

# Where the conventions' word differs from tramai's.
_PROVIDERS = {"azure": "azure.ai.openai", "gemini": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}
_FINISH_REASONS = {"tool_calls": "tool_call", "refusal": "content_filter"}


class OpenTelemetryObserver:
    """Traces and measures calls. Pass it in an engine's `observers`.

    Args:
        tracer_provider: By default, the global one.
        meter_provider: By default, the global one.
        capture_content: Also record prompts, replies, tool data and the text of errors.
        record_cost: Off by default, because the first look-up of a price loads a large table.

    Raises:
        ConfigurationError: The `otel` extra is missing.
    """

    def __init__(
        self,
        *,
        tracer_provider: "TracerProvider | None" = None,
        meter_provider: "MeterProvider | None" = None,
        capture_content: bool = False,
        record_cost: bool = False,
    ) -> None:
        require("otel", "OpenTelemetryObserver", "opentelemetry")
        from opentelemetry import metrics, trace

        self._content, self._cost = capture_content, record_cost
        self._tracer = trace.get_tracer("tramai", tracer_provider=tracer_provider)
        meter = metrics.get_meter("tramai", meter_provider=meter_provider)
        seconds = [0.01 * 2**n for n in range(14)]
        self._tokens, self._attempt_time, self._call_time = (
            meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=buckets)
            for name, unit, description, buckets in [
                ("gen_ai.client.token.usage", "{token}", "Tokens of one request.", [4**n for n in range(14)]),
                ("gen_ai.client.operation.duration", "s", "Duration of one request.", seconds),
                ("tramai.call.duration", "s", "Duration of a call, with its retries and tools.", seconds),
            ]
        )

    def on_call_started(self, context: CallContext, /) -> Observation:
        """Start the span of the call `context`."""
        return _Trace(self, context)


class _Attempt(NamedTuple):
    span: "Span"
    labels: dict[str, Any]
    sent_at: float


class _Trace(Observation):
    """Parents are passed by hand: one call's hooks may run in several tasks, which share no context."""

    def __init__(self, observer: OpenTelemetryObserver, context: CallContext) -> None:
        self._observer = observer
        self._operation = {"tramai.service": context.service, "tramai.method": context.method}
        name = f"{context.service}.{context.method}"
        attributes = {
            **self._operation,
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": name,
            "gen_ai.conversation.id": context.conversation_id,
            "tramai.call_id": context.call_id,
            "tramai.namespace": context.namespace,
        }
        self._call = observer._tracer.start_span(f"invoke_agent {name}", attributes=_known(attributes))
        self._selected: Mapping[str, Any] = {}
        self._open: dict[int | None, _Attempt] = {}  # by number, since hedged attempts overlap

    def on_engine_event(self, name: str, attributes: Mapping[str, Any]) -> None:
        if name == "tramai.tool.called":
            self._record_tool(attributes)
            return
        if name == "tramai.route.selected":
            self._selected = attributes
        elif name == "tramai.hedge.lost":
            self._end_attempt(attributes["attempt"], None, asyncio.CancelledError())
        self._call.add_event(name, _known(attributes))

    def on_provider_request(self, request: ModelRequest) -> None:
        attributes = {
            **self._labels(),
            "gen_ai.request.temperature": request.temperature,
            "gen_ai.request.max_tokens": request.max_tokens,
            "gen_ai.output.type": "text" if request.output_schema is None else "json",
            "tramai.route": self._selected.get("route"),
            "tramai.attempt": self._selected.get("attempt"),
        }
        span = self._child(f"chat {request.model}", attributes, client=True)
        self._open[request.attempt] = _Attempt(span, self._labels(), time.perf_counter())
        if self._observer._content and span.is_recording():
            span.set_attribute("gen_ai.input.messages", _messages(request.messages))

    def on_provider_response(self, response: ModelResponse) -> None:
        if response.attempt in self._open:
            span = self._open[response.attempt].span
            reason = _FINISH_REASONS.get(response.finish_reason, response.finish_reason)
            span.set_attribute("gen_ai.response.finish_reasons", [reason])
            if self._observer._content and span.is_recording():
                reply = Message("assistant", response.content, tool_calls=response.tool_calls)
                span.set_attribute("gen_ai.output.messages", _messages([reply], finish_reason=reason))
        elif response.route and not self._selected:  # a shared request, whose first caller has left
            provider, _, model = response.route.partition(":")
            self._selected = {"provider": provider, "model": model}
        self._end_attempt(response.attempt, response.usage, None)

    def on_provider_failure(self, error: ProviderError) -> None:
        self._end_attempt(error.attempt, error.usage, error)

    def on_structured_parse_failure(self, raw: str, summary: str) -> None:
        self._call.add_event("tramai.parse.failed", {"summary": summary} if self._observer._content else {})

    def on_call_completed(self, report: CallReport) -> None:
        try:
            for number in list(self._open):
                self._end_attempt(number, None, report.error)
            labels = {
                **self._operation,
                "tramai.cached": report.cached,
                **self._mark(self._call, report.error),
            }
            self._observer._call_time.record(report.duration, labels)
            # Not under gen_ai.usage, which backends add up over a trace's spans.
            totals = {
                "tramai.usage.input_tokens": report.usage.input_tokens,
                "tramai.usage.output_tokens": report.usage.output_tokens,
                "tramai.route": report.route,
                "tramai.attempts": report.attempts,
                "tramai.cost": report.cost if self._observer._cost else None,
            }
            self._call.set_attributes(labels | _known(totals))
        finally:
            self._call.end()

    def _end_attempt(self, number: int | None, usage: Usage | None, error: BaseException | None) -> None:
        span, labels, sent_at = self._open.pop(number, (None, self._labels(), 0.0))
        if usage is not None:
            for kind, count in (("input", usage.input_tokens), ("output", usage.output_tokens)):
                self._observer._tokens.record(count, labels | {"gen_ai.token.type": kind})
        if span is not None:
            if usage is not None:
                span.set_attributes(_usage(usage))
            labels |= self._mark(span, error)
            span.end()
            self._observer._attempt_time.record(time.perf_counter() - sent_at, labels)

    def _record_tool(self, event: Mapping[str, Any]) -> None:
        from opentelemetry.trace import StatusCode

        if event["outcome"] == "reused":  # nothing ran, so there is no span
            self._call.add_event("tramai.tool.reused", {"tool": event["tool"]})
            return
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": event["tool"],
            "gen_ai.tool.call.id": event["tool_call_id"],
            "gen_ai.tool.type": "function",
        }
        if self._observer._content:
            attributes["gen_ai.tool.call.arguments"] = event.get("arguments")
            attributes["gen_ai.tool.call.result"] = event.get("result")
        began = int(event["started_at"] * 1e9)  # the event comes only when the whole round has ended
        span = self._child(f"execute_tool {event['tool']}", attributes, began=began)
        if event["outcome"] != "ok":
            span.set_attribute("error.type", event["outcome"])
        if event["outcome"] not in ("ok", "cancelled"):
            span.set_status(StatusCode.ERROR)
        span.end(began + int(event["duration"] * 1e9))

    def _child(
        self, name: str, attributes: Mapping[str, Any], *, client: bool = False, began: int | None = None
    ) -> "Span":
        from opentelemetry.trace import SpanKind, set_span_in_context

        kind = SpanKind.CLIENT if client else SpanKind.INTERNAL
        parent = set_span_in_context(self._call)
        return self._observer._tracer.start_span(name, parent, kind, _known(attributes), start_time=began)

    def _labels(self) -> dict[str, Any]:
        provider = self._selected.get("provider", "")
        return _known(
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": _PROVIDERS.get(provider, provider) or None,
                "gen_ai.request.model": self._selected.get("model"),
            }
        )

    def _mark(self, span: "Span", error: BaseException | None) -> dict[str, Any]:
        """Put `error` on `span`, and give its label for metrics. An error's text can quote the prompt."""
        from opentelemetry.trace import StatusCode

        if error is None:
            return {}
        status = error.status if type(error) is ProviderError else None
        label = {"error.type": str(status) if status and status >= 400 else type(error).__name__}
        span.set_attributes(label)
        if isinstance(error, Exception):  # a caller who cancels has not met a fault
            span.set_status(StatusCode.ERROR, str(error) if self._observer._content else None)
        return label


def _known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _usage(usage: Usage) -> dict[str, Any]:
    return _known(
        {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens or None,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        }
    )


def _messages(messages: Sequence[Message], **more: str) -> str:
    return json.dumps([{"role": each.role, "parts": _parts(each), **more} for each in messages])


def _parts(message: Message) -> list[dict[str, Any]]:
    if message.role == "tool":
        return [{"type": "tool_call_response", "id": message.tool_call_id, "response": message.content}]
    text = [{"type": "text", "content": message.content}] if message.content else []
    return text + [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]

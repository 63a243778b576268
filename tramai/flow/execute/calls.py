"""Watches the model calls of one attempt at a stage."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from tramai.core.errors import ProviderError
from tramai.core.messages import Message, ModelRequest, ModelResponse
from tramai.core.plugins import CallContext, Observation
from tramai.core.results import CallReport
from tramai.flow.values import Json, as_json


class ModelCall(Observation):
    """The last request holds the earlier rounds too, so it and its reply are the whole exchange."""

    def __init__(self, context: CallContext) -> None:
        self._context = context
        self._request: ModelRequest | None = None
        self._response: ModelResponse | None = None
        self._tools: list[Mapping[str, Any]] = []
        self._failures: list[str] = []
        self.report: CallReport | None = None

    def on_provider_request(self, request: ModelRequest) -> None:
        self._request, self._response = request, None

    def on_provider_response(self, response: ModelResponse) -> None:
        self._response = response

    def on_provider_failure(self, error: ProviderError) -> None:
        self._failures.append(f"{error.route}: {error}")

    def on_engine_event(self, name: str, attributes: Mapping[str, Any]) -> None:
        if name == "tramai.tool.called":
            self._tools.append(attributes)

    def on_call_completed(self, report: CallReport) -> None:
        self.report = report

    def described(self, report: CallReport, *, forensic: bool) -> dict[str, Json]:
        data = {
            "service": self._context.service,
            "method": self._context.method,
            "route": report.route,
            "messages": [_described(message) for message in self._request.messages] if self._request else [],
            "reply": self._response.content if self._response else None,
            "tools": self._tools,
            "usage": asdict(report.usage),
            "cost": report.cost,
            "duration": report.duration,
            "cached": report.cached,
            "error": None if report.error is None else type(report.error).__name__,
        }
        return dict(as_json({**data, "failures": self._failures} if forensic else data))


def _described(message: Message) -> Json:
    return {
        "role": message.role,
        "content": message.content,
        "tool_calls": message.tool_calls,
        # A URL may be signed, and bytes would swell the journal.
        "attachments": [each.name or each.media_type or "URL" for each in message.attachments],
    }


class CallLog:
    def __init__(self) -> None:
        self.calls: list[ModelCall] = []

    def on_call_started(self, context: CallContext) -> ModelCall:
        self.calls.append(call := ModelCall(context))
        return call

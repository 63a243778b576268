"""Watches the model calls of one attempt at a stage."""

import time
import traceback
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from tramai.core.errors import ProviderError
from tramai.core.messages import Message, ModelRequest, ModelResponse
from tramai.core.plugins import CallContext, Observation
from tramai.core.results import CallReport
from tramai.core.usage import NO_USAGE
from tramai.flow.values import Json, as_json


class ModelCall(Observation):
    """The last request holds the earlier rounds too, so it and its reply are the whole exchange."""

    def __init__(self, context: CallContext) -> None:
        self._context = context
        self._request: ModelRequest | None = None
        self._response: ModelResponse | None = None
        self._tools: list[Mapping[str, Any]] = []
        self._failures: list[str] = []
        self._tracebacks: dict[str, BaseException | str] = {}  # by tool call
        self._began, self._usage = time.perf_counter(), NO_USAGE
        self._is_sending = False
        self._report: CallReport | None = None

    @property
    def report(self) -> CallReport:
        """As it stands. What a request costs is unknown while it is in flight, or if it was cut off."""
        if self._report is None:
            return CallReport(self._usage, None, duration=time.perf_counter() - self._began)
        return replace(self._report, cost=None) if self._is_sending else self._report

    def on_provider_request(self, request: ModelRequest) -> None:
        self._request, self._response, self._is_sending = request, None, True

    def on_provider_response(self, response: ModelResponse) -> None:
        self._response, self._is_sending = response, False
        self._usage += response.usage or NO_USAGE

    def on_provider_failure(self, error: ProviderError) -> None:
        self._is_sending = False
        self._failures.append(f"{error.route}: {error}")

    def on_engine_event(self, name: str, attributes: Mapping[str, Any]) -> None:
        if name == "tramai.tool.called":
            self._tools.append(attributes)

    def _on_tool_exception(self, tool_call_id: str, error: BaseException | str) -> None:
        """Not a public hook, since an exception's text has not passed the interceptors."""
        self._tracebacks[tool_call_id] = error

    def on_call_completed(self, report: CallReport) -> None:
        self._report = report

    def described(self, *, forensic: bool) -> dict[str, Json]:
        report = self.report
        data = {
            "service": self._context.service,
            "method": self._context.method,
            "route": report.route,
            "messages": [_described(message) for message in self._request.messages] if self._request else [],
            "reply": self._response.content if self._response else None,
            "tools": [self._traced(tool) if forensic else tool for tool in list(self._tools)],
            "usage": asdict(report.usage),
            "cost": report.cost,
            "duration": report.duration,
            "cached": report.cached,
            "error": None if report.error is None else type(report.error).__name__,
        }
        if self._report is None:
            data["unfinished"] = True
        return dict(as_json({**data, "failures": self._failures} if forensic else data))

    def _traced(self, tool: Mapping[str, Any]) -> Mapping[str, Any]:
        error = (
            self._tracebacks.get(tool["tool_call_id"]) if tool["outcome"] not in ("ok", "reused") else None
        )
        return tool if error is None else {**tool, "traceback": traceback_of(error)}


def traceback_of(error: BaseException | str) -> str:
    """A `str` is one already, without a message that could quote a `Private` argument."""
    text = error if isinstance(error, str) else "".join(traceback.format_exception(error))
    return text.encode(errors="replace").decode()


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

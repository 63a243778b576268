"""Watches the model calls of one attempt at a stage."""

import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from tramai.core.errors import ProviderError
from tramai.core.messages import Message, ModelRequest, ModelResponse
from tramai.core.plugins import CallContext, Observation
from tramai.core.results import CallReport
from tramai.core.usage import NO_USAGE, total_cost
from tramai.flow.events import failed_tools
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
        self._started_at, self._route = time.time(), ""
        self._requests: dict[int | None, dict[str, Json]] = {}  # by attempt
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
        self._requests[request.attempt] = {
            "route": self._route,
            "settings": _settings(request),
            "started_at": time.time(),
        }

    def on_provider_response(self, response: ModelResponse) -> None:
        self._response, self._is_sending = response, False
        self._usage += response.usage or NO_USAGE
        self._end_request(response.attempt, "ok")

    def on_provider_failure(self, error: ProviderError) -> None:
        self._is_sending = False
        self._failures.append(f"{error.route}: {error}")
        self._end_request(error.attempt, f"status {error.status}" if error.status else type(error).__name__)

    def on_engine_event(self, name: str, attributes: Mapping[str, Any]) -> None:
        if name == "tramai.tool.called":
            self._tools.append(attributes)
        elif name == "tramai.route.selected":
            self._route = attributes["route"]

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
            "started_at": self._started_at,
            "requests": [_ended(each, "cut off") | each for each in list(self._requests.values())],
            "duration": report.duration,
            "cached": report.cached,
            "error": None if report.error is None else type(report.error).__name__,
        }
        if self._report is None:
            data["unfinished"] = True
        return dict(as_json({**data, "failures": self._failures} if forensic else data))

    def _end_request(self, attempt: int | None, outcome: str) -> None:
        if request := self._requests.get(attempt):
            request |= _ended(request, outcome)

    def _traced(self, tool: Mapping[str, Any]) -> Mapping[str, Any]:
        error = (
            self._tracebacks.get(tool["tool_call_id"]) if tool["outcome"] not in ("ok", "reused") else None
        )
        return tool if error is None else {**tool, "traceback": traceback_of(error)}


def summary_of(calls: Sequence[ModelCall]) -> dict[str, Json]:
    """What every recording level keeps of a step's calls. A call counts for the route that it ended on."""
    models: dict[str, Json] = {}
    for call in calls:
        if (report := call.report).usage.total_tokens:
            spent = models.setdefault(report.route or call._route, {"tokens": 0, "cost": 0.0})
            spent["tokens"] += report.usage.total_tokens
            spent["cost"] = total_cost([spent["cost"], report.cost])
    failed = list(dict.fromkeys(name for call in calls for name in failed_tools(list(call._tools))))
    return {"models": models} | ({"failed_tools": failed} if failed else {})


def _ended(request: Mapping[str, Json], outcome: str) -> dict[str, Json]:
    return {"duration": max(time.time() - request["started_at"], 0), "outcome": outcome}


def _settings(request: ModelRequest) -> dict[str, Json]:
    """Not `extra_body`, which may hold anything."""
    settings = {
        "temperature": request.temperature,
        "max_tokens": request.max_tokens,
        "reasoning": request.reasoning,
        "tools": [tool.name for tool in request.tools] or None,
    }
    return {name: value for name, value in settings.items() if value is not None}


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

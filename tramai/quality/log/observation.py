"""Collects one call for the log. This runs on the call's path, so all that can wait is left to the writer."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tramai.core.errors import ProviderError
from tramai.core.messages import Message, ModelRequest, ModelResponse
from tramai.core.plugins import CallContext
from tramai.core.results import CallReport
from tramai.engine.hooks.insiders import Insider
from tramai.quality.cases.data import as_json, encoded_answer
from tramai.service.inputs.roles import Roles


class CallObservation(Insider):
    report: CallReport
    messages: Sequence[Message] = ()
    reply: ModelResponse | None = None  # to `messages`
    # These two are copied at once, since the caller may change its objects before they are written.
    arguments: dict[str, Any] | None = None
    value: bytes | None = None  # JSON

    def __init__(
        self, context: CallContext, keeps_arguments: bool, ended: Callable[["CallObservation"], None]
    ) -> None:
        self.context, self.time = context, time.time()
        self._keeps_arguments, self._ended = keeps_arguments, ended
        self.attempts: dict[int, dict[str, Any]] = {}  # by number, as they can overlap

    def on_opened(self, messages: Sequence[Message]) -> None:
        self.messages = tuple(messages)

    def on_arguments(self, roles: Roles, arguments: Mapping[str, Any]) -> None:
        if not self._keeps_arguments:
            return
        kept = {}
        for name in (*roles.sent, roles.history) if roles.history else roles.sent:
            if name not in arguments:  # a resumed call may lack them
                return
            kept[name] = as_json(arguments[name])
        self.arguments = kept

    def on_value(self, value: Any) -> None:
        if self._keeps_arguments:
            self.value = encoded_answer(value)

    def on_engine_event(self, name: str, attributes: Mapping[str, Any]) -> None:
        if name == "tramai.route.selected":
            self.attempts[attributes["attempt"]] = {"route": attributes["route"], "time": time.time()}
        elif name == "tramai.hedge.lost":
            self._end_attempt(attributes["attempt"], "The other attempt of a hedge won.")

    def on_request(self, messages: Sequence[Message]) -> None:
        self.messages, self.reply = messages, None

    def on_reply(self, attempt: int, response: ModelResponse) -> None:
        self.reply = response
        self._end_attempt(attempt, None)

    def on_provider_request(self, request: ModelRequest) -> None:
        self.on_request(request.messages)

    def on_provider_response(self, response: ModelResponse) -> None:
        self.on_reply(response.attempt or len(self.attempts), response)

    def on_provider_failure(self, error: ProviderError) -> None:
        self._end_attempt(error.attempt or len(self.attempts), error_text(error))

    def on_structured_parse_failure(self, raw: str, summary: str) -> None:
        for attempt in reversed(self.attempts.values()):
            if "duration" in attempt and attempt["error"] is None:
                attempt["error"] = f"The reply was not valid. {summary}"
                return

    def on_call_completed(self, report: CallReport) -> None:
        self.report = report
        if report.error is None and self.value is None:  # it has paused, so it is no case
            self.arguments = None
        self._ended(self)

    def _end_attempt(self, number: int, error: str | None) -> None:
        if (attempt := self.attempts.get(number)) is not None:
            attempt["duration"], attempt["error"] = time.time() - attempt["time"], error


def error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")

"""The hooks that users implement: observers, caches and parsers."""

from collections.abc import Awaitable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol

from tramai.core.errors import ProviderError
from tramai.core.messages import ModelRequest, ModelResponse
from tramai.core.results import CallReport


@dataclass(frozen=True, slots=True)
class CallContext:
    """Which call a hook is part of.

    Attributes:
        service: The Protocol's name.
        method: The operation's name.
        call_id: Differs for each call. Its report and its log line have the same.
        namespace: The option of that name.
        conversation_id: The conversation, if the call is part of one.
        metadata: The option of that name.
    """

    service: str
    method: str
    _: KW_ONLY
    call_id: str = ""
    namespace: str | None = None
    conversation_id: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


class Observation:
    """The hooks of one call. Override any, plain or async. All text has passed the interceptors."""

    def on_provider_request(self, request: ModelRequest) -> Awaitable[None] | None:
        """An attempt starts, on the route of the last `tramai.route.selected` event.

        Hedged attempts overlap. A response or an error has the `attempt` of its request.
        """

    def on_provider_response(self, response: ModelResponse) -> Awaitable[None] | None:
        """An attempt gave the whole reply `response`."""

    def on_provider_failure(self, error: ProviderError) -> Awaitable[None] | None:
        """An attempt failed with `error`. The call may go on with another."""

    def on_structured_parse_failure(self, raw: str, summary: str) -> Awaitable[None] | None:
        """The reply `raw` was empty or not valid. `summary` says why, as the model is told."""

    def on_engine_event(self, name: str, attributes: Mapping[str, Any]) -> Awaitable[None] | None:
        """The engine made a decision. Its `name` starts with `tramai.`, and `attributes` has the details."""

    def on_call_completed(self, report: CallReport) -> Awaitable[None] | None:
        """The call ended, as `report` tells. It runs once, after a failure or a cancellation too."""


class Observer(Protocol):
    """Watches calls, for the engine's `observers` or the option of that name. It cannot fail one."""

    def on_call_started(self, context: CallContext, /) -> Observation | Awaitable[Observation | None] | None:
        """Give the `Observation` for the call `context`, or `None` to ignore it. Plain or async."""
        ...


class ResponseCache(Protocol):
    """Stores the replies of cacheable calls. Both methods may be plain, and then run in a thread, or async.

    A cache that raises or hangs fails no call: the call goes on without it.
    """

    def get(self, key: str, /) -> bytes | Awaitable[bytes | None] | None:
        """What was put under `key`, or `None` if nothing was or it has expired."""
        ...

    def put(self, key: str, value: bytes, ttl: float | None, /) -> Awaitable[None] | None:
        """Keep `value` under `key` for `ttl` seconds. With `None` it never expires."""
        ...


class StructuredOutput(Protocol):
    """Replaces `tramai_structured`. `parse` raises a `ValueError` whose text is sent as the correction."""

    def schema(self, type: Any, /) -> Mapping[str, Any]: ...

    def parse(self, text: str, type: Any, /) -> Any: ...

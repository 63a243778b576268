"""The error tree.

TramaiError
├── ConfigurationError            a mistake in the program; trying again cannot help
├── ProviderError                 a request failed
│   ├── ContextWindowError
│   ├── RoutesExhaustedError
│   └── CircuitOpenError
├── DeadlineExceededError
├── TokenBudgetExceededError
│   └── AllowanceExceededError
├── StructuredOutputError
├── TruncatedOutputError
├── RefusalError
├── ToolLoopError
├── ApprovalRequired              the call has paused for a person
└── StoreError                    a file or server that keeps data failed
"""

from collections.abc import Sequence
from typing import Any

from tramai.core.messages import CONTEXT_FULL, PAUSED, ToolCall
from tramai.core.results import CallReport
from tramai.core.usage import Usage

# 498 is Groq's "no capacity".
_TRANSIENT_STATUSES = frozenset({408, 409, 425, 429, 498})
_WHY_CUT = {
    None: "The reply was cut off at the length limit. Raise max_tokens, or ask for less.",
    CONTEXT_FULL: "The reply was cut off, because the model's context window is full. Shorten the prompt.",
    PAUSED: "The vendor paused the turn to run its own tools, and no round is left. Raise max_tool_rounds.",
}


class TramaiError(Exception):
    """The base of every error. `report` tells how the failed call went, and is `None` outside a call."""

    report: CallReport | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls `__init__` with `args`, which loses keywords and garbles built messages.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class ConfigurationError(TramaiError):
    """A service, an engine or an option is set up wrongly."""


class ProviderError(TramaiError):
    """A request to a model failed. A provider of your own raises this to have it retried.

    Attributes:
        status: The HTTP status, if there was one.
        retryable: Whether another attempt may succeed. Unless it is given, it follows from `status`.
        retry_after: The seconds that the server asked callers to wait.
        route: The "provider:model" that failed.
        out_of_quota: The account is empty, so the next route is tried with no retry.
        usage: What the failed request used, if the server said.
        attempt: The request's number within its call, or `None` if this is not the error of one request.
    """

    attempt: int | None = None
    # Whether the server took the request on, so that it is charged even with no `usage`. `None` is unknown.
    _was_accepted: bool | None = None
    # Trying this route again cannot help, and the route is not at fault, but the next may take the request.
    _suits_another_route = False
    # The credentials were refused, though not with the usual 401: Gemini sends a 400, and Bedrock a 403.
    _is_bad_key = False

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retryable: bool | None = None,
        retry_after: float | None = None,
        route: str | None = None,
        out_of_quota: bool = False,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(message)
        if retryable is None:
            retryable = status is not None and (status in _TRANSIENT_STATUSES or status >= 500)
        self.status = status
        self.retryable = retryable and not out_of_quota
        self.retry_after = retry_after
        self.route = route
        self.out_of_quota = out_of_quota
        self.usage = usage


class ContextWindowError(ProviderError):
    """The vendor refused the prompt as too long for the model."""


class RoutesExhaustedError(ProviderError):
    """Every route failed. `errors` has the last failure of each, in order."""

    def __init__(self, errors: Sequence[ProviderError]) -> None:
        self.errors = tuple(errors)
        last = self.errors[-1] if self.errors else None
        super().__init__(
            "Every route failed. " + " | ".join(f"{error.route}: {error}" for error in self.errors),
            status=last.status if last else None,
            retryable=any(error.retryable for error in self.errors),
            retry_after=min((e.retry_after for e in self.errors if e.retry_after is not None), default=None),
            route=last.route if last else None,
            out_of_quota=last is not None and all(error.out_of_quota for error in self.errors),
        )


class CircuitOpenError(ProviderError):
    """No request was sent, because the breaker is open. It is probed again after `retry_after`."""


class DeadlineExceededError(TramaiError):
    """The call did not, or cannot, end within its `deadline`."""


class TokenBudgetExceededError(TramaiError):
    """A hard token limit ended the call."""


class AllowanceExceededError(TokenBudgetExceededError):
    """An `Allowance` has too little left for the call."""


class StructuredOutputError(TramaiError):
    """No reply was valid. `raw` is the last one, and `attempts` counts them."""

    def __init__(self, raw: str, attempts: int, *, reason: str = "") -> None:
        replies = "1 reply" if attempts == 1 else f"{attempts} replies"
        super().__init__(f"The model gave no valid answer in {replies}. {reason}".strip())
        self.raw = raw
        self.attempts = attempts


class TruncatedOutputError(TramaiError):
    """The reply is not whole: it met the output limit or a full context, or the vendor paused it.

    `partial` is the text that arrived.
    """

    def __init__(self, partial: str, *, detail: str | None = None) -> None:
        super().__init__(
            _WHY_CUT.get(detail) or f"The vendor paused or stopped the reply before it was whole ({detail})."
        )
        self.partial = partial


class RefusalError(TramaiError):
    """The model, or the vendor's filter, refused to answer."""


class FilterError(RefusalError, ProviderError):
    """A vendor's filter stopped the request with an error. Callers catch it as either of its bases."""


class UnsureError(TramaiError):
    """A tuning made with `unsure="raise"` has no learned answer for this call. No model was asked."""


class ToolLoopError(TramaiError):
    """The model still called tools after `max_tool_rounds`."""


class ApprovalRequired(TramaiError):
    """The call has paused, because a tool needs a person's approval. `tramai.resume` goes on with it.

    Attributes:
        calls: The tool calls that wait.
        state: The turn so far, as JSON text. It is not signed, so keep it on the server.
    """

    def __init__(self, calls: Sequence[ToolCall], state: str) -> None:
        self.calls = tuple(calls)
        self.state = state
        names = ", ".join(dict.fromkeys(each.name for each in self.calls))
        super().__init__(
            f"The call waits for approval of {names}. Keep this error's `state`, and go on with resume()."
        )


class Reject(Exception):
    """Refuses a result, with a reason for the next attempt: `Reject("The total is missing.")`.

    Raise it in a flow's stage, raise or return it in a validator, or give it to `resume` as an answer.
    A model is told the reason, and a stage sees it as `context.feedback`.
    """


class StoreError(TramaiError):
    """Stored data could not be read or written. It is left as it was."""

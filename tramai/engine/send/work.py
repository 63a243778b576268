"""What `send` asks of the thing that it sends. A chat request is one kind of work."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from tramai.concurrency.timeouts import Timeout
from tramai.core.errors import ProviderError
from tramai.core.usage import Usage
from tramai.engine.hooks.observers import Observers
from tramai.engine.routes.route import Route

Reply_co = TypeVar("Reply_co", covariant=True)


@dataclass(slots=True)
class Attempt:
    """One request to one provider. `answered` or `failure` is its verdict, whatever an interceptor says."""

    id: int  # counts from 1 within its call
    route: Route
    sent_at: float
    timeout: Timeout  # a stream restarts it at each sign of life
    observers: Observers
    on_first_piece: Callable[[], Awaitable[None]] | None  # for a stream to await, before it hands that on
    on_claim: Callable[[], None] | None = None  # set while it may have a rival
    answered: bool = False
    falls_short: bool = False  # its reply is cut off or refused, so a rival should go on
    failure: ProviderError | None = None

    def claim(self) -> None:
        """Win against a hedged rival. A stream calls this before it hands anything on."""
        if self.on_claim is not None:
            self.on_claim()

    def fail(self, error: ProviderError) -> ProviderError:
        """Mark `error` as the provider's own. Any other exception ends the call, with no retry."""
        error.route, error.attempt, self.failure = self.route.name, self.id, error
        self.observers.tell("on_provider_failure", error)
        return error


class Exchange(Protocol[Reply_co]):
    """The work as it goes to one route, once. Exchanges share nothing, so several may overlap."""

    def input_tokens(self) -> int:
        """An estimate."""

    def is_slow_to_estimate(self) -> bool:
        """Whether `input_tokens` should be called in a thread."""

    def max_tokens(self) -> int | None:
        """The request's own limit on output: `None` if it sets none, and 0 if it has no output."""

    def default_max_tokens(self) -> int | None:
        """The limit that the provider sends where the request sets none, if it is known to send one."""

    def limit_output(self, tokens: int) -> None: ...

    async def run(self, attempt: Attempt) -> Reply_co:
        """Ask the provider, and give its verdict to `attempt`."""

    def usage(self) -> Usage | None:
        """The server's count, as far as it came."""

    def output_tokens(self) -> int:
        """An estimate of what arrived."""

    async def can_repeat(self) -> bool:
        """After a failure: false if a part of this reply has reached the caller and cannot be taken back."""


class Work(Protocol[Reply_co]):
    def exchange(self, route: Route) -> Exchange[Reply_co]: ...

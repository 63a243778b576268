"""How a provider tells the engine what a server's headers say is left of its rate limits."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple


class LimitLeft(NamedTuple):
    """What is left of one limit."""

    amount: int
    is_tokens: bool  # else requests
    resets_in: float | None  # seconds


# Set only while a member of a pool is asked, so that no other call pays for reading the headers.
HEADROOM_LISTENER: ContextVar[Callable[[Sequence[LimitLeft]], None] | None] = ContextVar(
    "tramai_headroom_listener", default=None
)

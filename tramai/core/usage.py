"""What a call used."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass


@dataclass(slots=True)
class Bill:
    """What a reply says about its price, beyond its tokens."""

    tier: str | None = None  # a service tier, speed or region with a price of its own
    web_searches: int = 0
    file_searches: int = 0
    other_fees: bool = False  # such as for a container, which no reply counts
    hour_cache_writes: int = 0  # tokens, among the cache writes
    other_models: tuple[tuple[str, "Usage"], ...] = ()  # their part of the tokens, such as an advisor's
    total: float | None = None  # what the server says that it billed
    total_is_whole: bool = True
    total_is_openrouters: bool = False  # by its shape; another server's may be in any unit


NO_BILL = Bill()


class _Billed:
    """Keeps a `Bill` out of the fields of `Usage`, which programs compare and store."""

    __slots__ = ("_bill",)


@dataclass(frozen=True, slots=True)
class Usage(_Billed):
    """Token counts. Two can be added.

    Attributes:
        input_tokens: All that was sent, cache reads and writes included.
        output_tokens: All that was written, reasoning included.
        cache_read_tokens: The input that came from the vendor's prompt cache.
        cache_write_tokens: The input that was written to it.
        reasoning_tokens: The output that was reasoning.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    _: KW_ONLY
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        """Input and output together, which is what budgets and allowances count."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
        )


NO_USAGE = Usage()


def billed(usage: Usage, bill: Bill) -> Usage:
    """Attach `bill` to the `usage` just made for one reply. A sum or a copy does not have it."""
    if bill is not NO_BILL and bill != NO_BILL:
        object.__setattr__(usage, "_bill", bill)
    return usage


def bill_of(usage: Usage) -> Bill:
    return getattr(usage, "_bill", NO_BILL)


def total_cost(costs: Iterable[float | None]) -> float | None:
    """The sum, or `None` if any of them is unknown."""
    known = []
    for cost in costs:
        if cost is None:
            return None
        known.append(cost)
    return math.fsum(known)

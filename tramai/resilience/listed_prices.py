"""Prices from genai-prices. Its own sum takes a third as long as a call, so it is asked for rates."""

import time
from decimal import Decimal
from functools import lru_cache
from typing import Any

_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
)


def listed_price(vendor: str, model: str, **counts: int) -> float | None:
    """What genai-prices asks for `counts`, or `None` for a model that it does not know."""
    minute = int(time.time() // 60)  # some prices change with the time of day, and the list can be updated
    if (steps := _steps(vendor, model, minute)) is None:
        return None
    tokens = counts.get("input_tokens", 0)
    if tuple(counts) != _COUNTS or tokens in steps:
        return float(_calculated(vendor, model, counts).total_price)
    floor = max((step + 1 for step in steps if step < tokens), default=0) if steps else 0
    total, rates = _rates(vendor, model, minute, floor)
    for place, count in enumerate(counts.values()):
        if count:
            total += rates[place] * count
    return float(total)


@lru_cache(256)
def _steps(vendor: str, model: str, minute: int) -> frozenset[int] | None:
    """The lengths of input at which the model's rates change."""
    try:
        prices = vars(_calculated(vendor, model, {"input_tokens": 0}).model_price).values()
    except LookupError:
        return None
    return frozenset(tier.start for price in prices for tier in getattr(price, "tiers", ()))


@lru_cache(256)
def _rates(vendor: str, model: str, minute: int, floor: int) -> tuple[Decimal, list[Decimal]]:
    """For an input of `floor` tokens or more: any fee for a request, and what one more of each count adds."""
    counts = dict.fromkeys(_COUNTS, 0) | {"input_tokens": floor + 1}
    before, rates = _calculated(vendor, model, counts).total_price, []
    fixed, start = before, counts["input_tokens"]
    for name in _COUNTS:  # in this order each count stays within the one that includes it
        counts[name] += 1
        after = _calculated(vendor, model, counts).total_price
        rates.append(after - before)
        before = after
    return fixed - rates[0] * start, rates


def _calculated(vendor: str, model: str, counts: dict[str, int]) -> Any:
    import genai_prices

    return genai_prices.calc_price(genai_prices.Usage(**counts), model, provider_id=vendor)

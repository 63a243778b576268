"""What tokens cost."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec

from tramai.core.checks import check_number
from tramai.core.usage import NO_BILL, NO_USAGE, Bill, Usage, bill_of
from tramai.resilience.listed_prices import listed_price

# tramai's vendor names, and genai-prices' names for them.
_PRICED_VENDORS = {
    "openai": "openai",
    "anthropic": "anthropic",
    "azure": "azure",
    "gemini": "google",
    "google": "google",
    "deepseek": "deepseek",
    "groq": "groq",
    "openrouter": "openrouter",
    "mistral": "mistral",
    "xai": "x-ai",
    "together": "together",
    "fireworks": "fireworks",
    "cerebras": "cerebras",
    "bedrock": "aws",
}
_BEDROCK_ID = re.compile(r"(^|[./])anthropic\.claude")


@dataclass(frozen=True, slots=True, kw_only=True)
class Price:
    """What a model costs, in US dollars for a million tokens. It goes in the engine's `prices`.

    Args:
        input: For what is sent.
        output: For what the model writes, reasoning included.
        cache_read: For input from the vendor's prompt cache. By default as much as other input.
        cache_write: For input that is written to that cache. By default likewise.

    Raises:
        ConfigurationError: A price is not a number of 0 or more.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for name in ("input", "output", "cache_read", "cache_write"):
            check_number(name, getattr(self, name), zero=True, optional=name.startswith("cache"))


class Tariff:
    """The cost of usage on one route: by the user's price, else as it was billed, else by genai-prices."""

    def __init__(self, route: str, vendor: str, model: str, prices: Mapping[str, Price]) -> None:
        self._price = prices.get(route) or prices.get(model)
        self._prices, self._host = prices, route.partition(":")[0]
        # A stand-in provider gets "vendor:model" as written, and is priced like the real one.
        if vendor not in _PRICED_VENDORS:
            vendor, _, model = model.partition(":")
        if vendor == "anthropic" and _BEDROCK_ID.search(model):
            vendor = "bedrock"
        self._vendor, self._model = vendor, model

    def cost(self, usage: Usage) -> float | None:
        """The whole cost, or `None` if any part of it is unknown."""
        known, is_whole = self._cost(usage)
        return known if is_whole else None

    def known_cost(self, usage: Usage) -> float:
        """The parts that are known, with a tier of unknown price counted as the standard one."""
        return self._cost(usage)[0]

    def _cost(self, usage: Usage) -> tuple[float, bool]:
        if (bill := bill_of(usage)) is NO_BILL:  # as for most replies
            tokens = self._tokens(usage, bill)
            return tokens or 0.0, tokens is not None
        is_billed = bill.total_is_openrouters or self._vendor == "openrouter"
        if self._price is None and bill.total is not None and is_billed:
            return bill.total, bill.total_is_whole
        others = [used for _, used in bill.other_models]
        own = _without(usage, sum(others, NO_USAGE)) if others else usage
        parts = [self._tokens(own, bill)]
        if bill.web_searches:
            parts.append(self._listed(web_searches=bill.web_searches) or None)  # 0 where no fee is listed
        if bill.file_searches:
            parts.append(self._listed(storage_searches=bill.file_searches) or None)
        for model, used in bill.other_models:
            parts.append(Tariff(f"{self._host}:{model}", self._vendor, model, self._prices).cost(used))
        is_whole = None not in parts and not bill.other_fees and (self._price is not None or not bill.tier)
        return sum(part or 0.0 for part in parts), is_whole

    def _tokens(self, usage: Usage, bill: Bill) -> float | None:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        if (price := self._price) is None:
            return self._listed(
                input_tokens=max(usage.input_tokens, read + written),
                output_tokens=usage.output_tokens,
                cache_read_tokens=read,
                cache_write_tokens=written,
                cache_write_1h_tokens=min(bill.hour_cache_writes, written),
            )
        return (
            max(usage.input_tokens - read - written, 0) * price.input
            + read * (price.input if price.cache_read is None else price.cache_read)
            + written * (price.input if price.cache_write is None else price.cache_write)
            + usage.output_tokens * price.output
        ) / 1e6

    def _listed(self, **counts: int) -> float | None:
        if self._vendor not in _PRICED_VENDORS or find_spec("genai_prices") is None:
            return None
        return listed_price(_PRICED_VENDORS[self._vendor], self._model, **counts)


def _without(usage: Usage, part: Usage) -> Usage:
    return Usage(
        usage.input_tokens - part.input_tokens,
        usage.output_tokens - part.output_tokens,
        cache_read_tokens=usage.cache_read_tokens - part.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens - part.cache_write_tokens,
    )

"""What tokens cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec

from tramai.core.checks import check_number
from tramai.core.usage import Usage

# tramai's vendor names, and genai-prices' names for them.
_PRICED_VENDORS = {
    "openai": "openai",
    "anthropic": "anthropic",
    "azure": "azure",
    "gemini": "google",
    "deepseek": "deepseek",
    "groq": "groq",
    "openrouter": "openrouter",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Price:
    """US dollars for a million tokens. Cache reads and writes cost as much as other input unless given."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for name in ("input", "output", "cache_read", "cache_write"):
            check_number(name, getattr(self, name), zero=True, optional=name.startswith("cache"))


class Tariff:
    """The cost of usage on one route: by the user's price for it or its model, else by genai-prices."""

    def __init__(self, route: str, vendor: str, model: str, prices: Mapping[str, Price]) -> None:
        self._price = prices.get(route) or prices.get(model)
        # A stand-in provider gets "vendor:model" as written, and is priced like the real one.
        if vendor not in _PRICED_VENDORS:
            vendor, _, model = model.partition(":")
        self._vendor, self._model = _PRICED_VENDORS.get(vendor), model

    def cost(self, usage: Usage) -> float | None:
        if (price := self._price) is None:
            return self._listed_cost(usage)
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        return (
            max(usage.input_tokens - read - written, 0) * price.input
            + read * (price.input if price.cache_read is None else price.cache_read)
            + written * (price.input if price.cache_write is None else price.cache_write)
            + usage.output_tokens * price.output
        ) / 1e6

    def _listed_cost(self, usage: Usage) -> float | None:
        if self._vendor is None or find_spec("genai_prices") is None:
            return None
        import genai_prices

        counts = genai_prices.Usage(
            input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        try:
            return float(genai_prices.calc_price(counts, self._model, provider_id=self._vendor).total_price)
        except LookupError:
            return None

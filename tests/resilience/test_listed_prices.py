import random

import genai_prices
import pytest

from tramai.resilience.listed_prices import listed_price

MODELS = "openai:gpt-4o-mini anthropic:claude-sonnet-4-5 google:gemini-2.5-pro x-ai:grok-4 groq:gemma2-9b-it"


@pytest.mark.parametrize("route", MODELS.split())
def test_the_rates_give_the_librarys_own_sum_at_any_length(route):
    (vendor, model), rolls = route.split(":"), random.Random(0)
    for tokens in (0, 1, 900, 127_999, 128_000, 128_001, 199_999, 200_000, 200_001, 200_002, 700_000):
        read = rolls.randint(0, tokens)
        written = rolls.randint(0, tokens - read)
        counts = {
            "input_tokens": tokens,
            "output_tokens": rolls.randrange(5000),
            "cache_read_tokens": read,
            "cache_write_tokens": written,
            "cache_write_1h_tokens": rolls.randint(0, written),
        }
        own = genai_prices.calc_price(genai_prices.Usage(**counts), model, provider_id=vendor)
        assert listed_price(vendor, model, **counts) == float(own.total_price)

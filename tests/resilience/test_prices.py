"""The cost in a report."""

import pickle
import sys

import genai_prices
import pytest

from tests.support.services import Desk
from tramai import ConfigurationError, ModelResponse, Price, ProviderError, TramaiEngine, Usage
from tramai.testing import FakeProvider

USAGE = Usage(1000, 100, cache_read_tokens=200, cache_write_tokens=100)


async def report_of(model, *failures, prices=None):
    provider = FakeProvider([*failures, ModelResponse("Hello", usage=USAGE)])
    async with TramaiEngine(provider, model=model, prices=prices) as engine:
        return (await engine.create(Desk).reported("Hi")).report


@pytest.mark.parametrize(
    ("vendor", "listed_as", "model"),
    [
        ("openai", "openai", "gpt-4o"),
        ("anthropic", "anthropic", "claude-sonnet-4-5"),
        ("gemini", "google", "gemini-2.5-flash"),
    ],
)
async def test_well_known_models_are_priced_by_the_table(vendor, listed_as, model):
    usage = genai_prices.Usage(
        input_tokens=1000, output_tokens=100, cache_read_tokens=200, cache_write_tokens=100
    )
    listed = float(genai_prices.calc_price(usage, model, provider_id=listed_as).total_price)
    report = await report_of(f"{vendor}:{model}")
    assert pickle.loads(pickle.dumps(report)).cost == listed > 0


@pytest.mark.parametrize("model", ["mine", "openai:no-such-model", "ollama:llama3.2:3b"])
async def test_an_unknown_cost_is_none(model):
    assert (await report_of(model)).cost is None


async def test_cost_is_none_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert (await report_of("openai:gpt-4o")).cost is None


async def test_a_price_for_the_route_beats_one_for_the_model_which_beats_the_table():
    prices = {"openai:gpt-4o": Price(input=1, output=10)}
    assert (await report_of("openai:gpt-4o", prices=prices)).cost == pytest.approx(2000e-6)
    prices["fake:openai:gpt-4o"] = Price(input=1, output=10, cache_read=0, cache_write=2)
    assert (await report_of("openai:gpt-4o", prices=prices)).cost == pytest.approx(1900e-6)


async def test_failed_attempts_cost_too():
    failure = ProviderError("Cut", retryable=True, usage=Usage(500, 0))
    report = await report_of("m", failure, prices={"m": Price(input=1, output=0)})
    assert report.cost == pytest.approx(1500e-6)


@pytest.mark.parametrize("value", [-1, "3", None, float("nan")])
def test_a_bad_price_is_refused(value):
    with pytest.raises(ConfigurationError, match="input must be"):
        Price(input=value, output=1)

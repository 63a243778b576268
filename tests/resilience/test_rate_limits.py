import asyncio

import pytest

from tests.support.clock import now, timed_engine, virtual_time
from tests.support.services import Desk
from tramai import (
    CircuitBreaker,
    ConfigurationError,
    DeadlineExceededError,
    ModelResponse,
    ProviderError,
    Usage,
    with_options,
)
from tramai.providers import AnthropicProvider, OllamaProvider, OpenAIProvider
from tramai.testing import FakeProvider


def limited(*first, used=10, **limits):
    """A desk, and the time and text of each request that it sends."""
    sent, started, script = [], now(), list(first)

    async def reply(request):
        sent.append((round(now() - started), request.messages[0].content))
        await asyncio.sleep(1)
        return script.pop(0) if script else ModelResponse("ok", usage=Usage(used, 0))

    provider = FakeProvider(reply)
    vars(provider).update(limits)
    return timed_engine(provider, circuit_breaker=CircuitBreaker(failure_threshold=1)).create(Desk), sent


@virtual_time
async def test_callers_wait_their_turn_in_order():
    desk, sent = limited(requests_per_minute=2)
    await asyncio.gather(*map(with_options(desk, timeout=5).ask, "abcde"))
    assert sent == [(0, "a"), (0, "b"), (60, "c"), (60, "d"), (120, "e")]


@virtual_time
async def test_tokens_are_counted_as_expected_and_then_as_used():
    desk, sent = limited(used=300, tokens_per_minute=1000)
    await asyncio.gather(*map(with_options(desk, max_tokens=600).ask, "abcd"))
    assert sent == [(0, "a"), (1, "b"), (60, "c"), (61, "d")]


@virtual_time
async def test_a_request_above_the_whole_limit_goes_alone():
    desk, sent = limited(tokens_per_minute=100)
    await asyncio.gather(*map(desk.ask, "ab"))
    assert sent == [(0, "a"), (60, "b")]


@virtual_time
async def test_waiting_past_the_deadline_opens_no_breaker_and_takes_no_turn():
    desk, sent = limited(requests_per_minute=1)
    await desk.ask("a")
    for _ in range(3):
        with pytest.raises(DeadlineExceededError):
            await with_options(desk, deadline=5).ask("late")
    await desk.ask("b")
    assert sent == [(0, "a"), (60, "b")]


@virtual_time
async def test_retries_count_as_requests():
    desk, sent = limited(ProviderError("Down.", status=503), requests_per_minute=1)
    await desk.ask("a")
    assert sent == [(0, "a"), (60, "a")]


@pytest.mark.parametrize("provider", [OpenAIProvider, AnthropicProvider, OllamaProvider])
def test_providers_take_limits(provider):
    made = provider(requests_per_minute=5, tokens_per_minute=9)
    assert (made.requests_per_minute, made.tokens_per_minute) == (5, 9)
    with pytest.raises(ConfigurationError, match="requests_per_minute"):
        provider(requests_per_minute=0)

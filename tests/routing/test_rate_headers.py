"""Vendors' rate-limit headers steer a pool away from a member before it must answer 429."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.clock import timed_engine
from tests.support.server import Server, answer
from tests.support.services import Desk, ask_by
from tramai import Pool, ProviderRegistry
from tramai.providers import OpenAIProvider
from tramai.providers.http.rate_headers import _seconds


def openai(kind, left):
    return {f"x-ratelimit-remaining-{kind}": left, f"x-ratelimit-reset-{kind}": "30s"}


def anthropic(kind, left):
    reset = (datetime.now(UTC) + timedelta(seconds=45)).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {f"anthropic-ratelimit-{kind}-remaining": left, f"anthropic-ratelimit-{kind}-reset": reset}


@pytest.mark.parametrize("kind", ["async", "stream"])
@pytest.mark.parametrize("headers", [openai, anthropic])
@pytest.mark.parametrize(("limit", "each"), [("requests", 1), ("tokens", 15)])
async def test_a_spent_member_is_passed_over_until_its_reset(kind, headers, limit, each):
    def reply(request):
        whole = answer(request, "ok")
        whole.headers = headers(limit, max(2 - len(small.requests), 0) * each + each // 2)
        return whole

    now = 100.0
    with Server(reply) as small, Server() as large:
        registry = ProviderRegistry(
            {"a": OpenAIProvider(base_url=small.url), "b": OpenAIProvider(base_url=large.url)}
        )
        async with timed_engine(registry, model=Pool(["a:m", "b:m"]), clock=lambda: now) as engine:
            desk = engine.create(Desk)
            for _ in range(10):
                await ask_by(kind, desk)
            assert len(small.requests) == 2
            now += 50
            for _ in range(4):
                await ask_by(kind, desk)
            assert len(small.requests) == 3


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2m59.56s", 179.56),
        ("20ms", 0.02),
        ("1h0m1s", 3601),
        ("6m", 360),
        ("7", 7),
        ("", None),
        ("1.2.3s", None),
    ],
)
def test_a_reset_is_read_as_vendors_write_it(text, seconds):
    assert _seconds(text) == pytest.approx(seconds)

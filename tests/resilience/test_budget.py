"""A budget prevents spending."""

import contextlib

import pytest

from tests.support.services import KINDS, Desk, Recorder, ask_by
from tramai import (
    ConfigurationError,
    ModelResponse,
    ProviderError,
    TokenBudget,
    TokenBudgetExceededError,
    TramaiEngine,
    TruncatedOutputError,
    Usage,
    with_options,
)
from tramai.testing import FakeProvider

ADA = '{"name": "Ada", "age": 36}'


def reply(text, tokens_in, tokens_out, **more):
    return ModelResponse(text, usage=Usage(tokens_in, tokens_out), **more)


@contextlib.asynccontextmanager
async def budgeted(*replies, **limits):
    seen = Recorder()
    async with TramaiEngine(FakeProvider(replies), token_budget=TokenBudget(**limits), observers=[seen]) as e:
        yield e.create(Desk), seen


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("limit", ["hard_per_attempt", "hard_per_operation"])
async def test_a_limit_is_passed_only_above_it(kind, limit):
    async with budgeted(reply("a", 60, 40), reply("b", 60, 41), **{limit: 100}) as (desk, seen):
        assert await ask_by(kind, desk) == "a"
        with pytest.raises(TokenBudgetExceededError, match=limit):
            await ask_by(kind, desk)
    assert seen.named("token_budget.hard_limit_exceeded") == [{"kind": limit, "limit": 100, "used": 101}]


async def test_input_that_does_not_fit_is_not_sent():
    async with budgeted(hard_per_attempt=100) as (desk, seen):
        with pytest.raises(TokenBudgetExceededError):
            await desk.ask("word " * 100)
    assert seen.requests == []


async def test_retries_and_repairs_count_toward_the_operation():
    failure = ProviderError("Cut", retryable=True, usage=Usage(200, 200))
    async with budgeted(failure, reply("no", 200, 300), ADA, hard_per_operation=1000) as (desk, seen):
        with pytest.raises(TokenBudgetExceededError) as caught:
            await desk.person("Who?")
    assert (len(seen.requests), caught.value.report.usage.total_tokens) == (2, 900)


@pytest.mark.parametrize(
    ("limit", "asked", "sent"), [(105, None, 100), (105, 500, 100), (105, 50, 50), (9000, None, None)]
)
async def test_what_is_left_is_sent_as_the_output_limit(limit, asked, sent):
    async with budgeted("ok", hard_per_operation=limit) as (desk, seen):
        await with_options(desk, max_tokens=asked).ask("Hi")
    assert seen.requests[0].max_tokens == sent


@pytest.mark.parametrize(("asked", "error"), [(500, TokenBudgetExceededError), (50, TruncatedOutputError)])
async def test_a_cut_reply_blames_the_limit_that_cut_it(asked, error):
    async with budgeted(reply("a", 5, 50, finish_reason="length"), hard_per_attempt=105) as (desk, _):
        with pytest.raises(error):
            await with_options(desk, max_tokens=asked).ask("Hi")


async def test_the_soft_limit_is_one_event():
    replies = reply("no", 5, 5), reply("no", 5, 5), reply(ADA, 5, 5)
    async with budgeted(*replies, soft_per_operation=10) as (desk, seen):
        assert (await desk.person("Who?")).age == 36
    assert seen.named("token_budget.soft_limit_exceeded") == [{"limit": 10, "used": 20}]


async def test_missing_usage_is_estimated_and_counts():
    async with budgeted(ModelResponse("word " * 100), hard_per_attempt=100) as (desk, seen):
        with pytest.raises(TokenBudgetExceededError):
            await desk.ask("Hi")
    assert [event["estimate"] for event in seen.named("token_budget.usage_unavailable")] == [130]


@pytest.mark.parametrize("value", [0, -1, 1.5, True, "9"])
def test_a_bad_limit_is_refused(value):
    with pytest.raises(ConfigurationError, match="hard_per_attempt must be"):
        TokenBudget(hard_per_attempt=value)


async def test_an_estimate_is_never_below_the_last_count_of_the_server():
    async with budgeted(reply("Not JSON.", 5000, 10), ModelResponse(ADA)) as (desk, seen):
        await desk.person("Who?")
    assert seen.reports[0].usage.input_tokens == 2 * 5000

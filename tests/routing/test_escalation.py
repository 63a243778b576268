"""A better model takes over from a reply that will not do."""

import pytest

from tests.support.clock import virtual_time
from tests.support.routes import Timed, desk_on, down
from tests.support.services import Desk, Recorder, collect
from tramai import (
    ConfigurationError,
    ModelResponse,
    ProviderError,
    RefusalError,
    StructuredOutputError,
    TokenBudget,
    TokenBudgetExceededError,
    TramaiEngine,
    TruncatedOutputError,
    with_options,
)
from tramai.testing import FakeProvider, tool_call

VALID = '{"name": "Ada", "age": 36}'
CUT = ModelResponse('{"name": "A', finish_reason="length")


def escalating(small, large, options=None, **engine):
    return desk_on(small, large, options={"model": "a:m", "escalate_to": "b:m", **(options or {})}, **engine)


@pytest.mark.parametrize(("reply", "reason"), [("junk", "invalid"), (CUT, "cut_off")])
@virtual_time
async def test_it_is_asked_afresh_and_no_repair_is_spent(reply, reason):
    a, b, recorder = Timed(reply), Timed(VALID), Recorder()
    assert (await escalating(a, b, {"max_repairs": 0}, observers=[recorder]).person("Hi")).age == 36
    assert a.requests == b.requests
    assert recorder.named("route.escalated") == [{"route": "a:m", "to": "b:m", "reason": reason}]


@virtual_time
async def test_repairs_stay_with_it_and_the_next_call_does_not():
    a, b = Timed("junk", VALID), Timed("junk")
    desk = escalating(a, b, {"max_repairs": 2})
    with pytest.raises(StructuredOutputError) as caught:
        await desk.person("Hi")
    assert (len(a.times), len(b.times), caught.value.attempts) == (1, 3, 4)
    assert (await desk.person("Hi")).age == 36


@virtual_time
async def test_it_happens_once():
    with pytest.raises(TruncatedOutputError):
        await escalating(Timed(CUT), Timed(CUT, VALID)).person("Hi")


@virtual_time
async def test_it_has_the_tool_results_and_repeats_no_tool():
    ran = []

    async def pay() -> str:
        """Pay."""
        ran.append(1)
        return "paid"

    a, b = Timed(tool_call("pay"), "junk"), Timed(tool_call("pay"), VALID)
    await escalating(a, b, {"tools": [pay]}).person("Hi")
    assert (b.requests[0].messages[-1].content, ran) == ("paid", [1])


@pytest.mark.parametrize(
    ("reply", "engine", "error"),
    [
        (down(), {}, ProviderError),
        (ModelResponse("No.", finish_reason="refusal"), {}, RefusalError),
        (CUT, {"token_budget": TokenBudget(hard_per_attempt=500)}, TokenBudgetExceededError),
    ],
)
@virtual_time
async def test_other_failures_do_not_escalate(reply, engine, error):
    b = Timed(VALID)
    with pytest.raises(error):
        await escalating(Timed(reply), b, **engine).person("Hi")
    assert b.times == []


@virtual_time
async def test_a_stream_escalates_only_while_it_has_yielded_nothing():
    assert len(await collect(escalating(Timed("junk"), Timed(f"[{VALID}]")).people("Hi"))) == 1
    b = Timed("whole")
    with pytest.raises(TruncatedOutputError):
        await collect(escalating(Timed(CUT), b).stream("Hi"))
    assert b.times == []


@virtual_time
async def test_an_escalated_answer_is_cached_only_for_calls_that_may_escalate():
    a, b = Timed("junk"), Timed(VALID)
    desk = escalating(a, b, {"cacheable": True})
    assert await desk.person("Hi") == await desk.person("Hi")
    assert len(b.times) == 1
    with pytest.raises(StructuredOutputError):
        await with_options(desk, escalate_to=None).person("Hi")


def test_an_unknown_model_is_refused_before_any_request():
    with TramaiEngine(FakeProvider([])) as engine, pytest.raises(ConfigurationError, match="escalate_to"):
        with_options(engine.create(Desk), escalate_to=3)

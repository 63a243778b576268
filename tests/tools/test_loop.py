import asyncio
import json
import threading
from typing import Protocol

import pytest

from tests.support.clock import now, timed_engine, virtual_time
from tests.support.services import KINDS, Desk, Recorder, ask_by, collect
from tramai import (
    Allowance,
    ConfigurationError,
    DeadlineExceededError,
    ModelResponse,
    ProviderError,
    Redactor,
    SideEffect,
    ToolCall,
    ToolContext,
    ToolError,
    ToolLoopError,
    TramaiEngine,
    ai_service,
    call_options,
    operation,
    tool,
    with_options,
)
from tramai.testing import FakeProvider
from tramai_memory import MessageWindowChatMemory


def calls(*names, **arguments):
    made = [ToolCall(f"id{n}", name, json.dumps(arguments)) for n, name in enumerate(names)]
    return ModelResponse("", made, finish_reason="tool_calls")


def results(provider):
    return [(m.content, m.is_error) for m in provider.requests[-1].messages if m.role == "tool"]


def desk_with(tools, *replies, make=TramaiEngine, **engine):
    provider = FakeProvider(replies)
    return with_options(make(provider, **engine).create(Desk), tools=tools), provider


def counting():
    ran = []

    def pay(amount: int) -> dict:
        ran.append(amount)
        return {"paid": amount}

    return pay, ran


@pytest.mark.parametrize("kind", KINDS)
async def test_a_tools_result_goes_back_to_the_model(kind):
    (pay, ran), recorder = counting(), Recorder()
    desk, provider = desk_with([pay], calls("pay", amount=5), "Done.", observers=[recorder])
    assert (await ask_by(kind, desk), ran, results(provider)) == ("Done.", [5], [('{"paid":5}', False)])
    assert [spec.name for spec in provider.requests[0].tools] == ["pay"]
    assert [each.name for each in recorder.reports[0].tool_calls] == ["pay"]
    assert [event["outcome"] for event in recorder.named("tool.called")] == ["ok"]


async def test_value_streams_use_tools_too():
    pay, ran = counting()
    desk, _ = desk_with([pay], calls("pay", amount=1), '[{"name": "A", "age": 1}]')
    assert ([person.name for person in await collect(desk.people("Who?"))], ran) == (["A"], [1])


async def test_a_finished_call_never_runs_again_on_a_retry_a_fallback_or_a_repair():
    (pay, ran), again = counting(), calls("pay", amount=5)
    down, broke = ProviderError("Down.", status=503), ProviderError("Broke.", out_of_quota=True)
    replies = [again, down, broke, again, "no person", again, '{"name": "A", "age": 1}']
    desk, provider = desk_with([pay], *replies, model=["one", "two"])
    assert ((await desk.person("Pay.")).name, ran) == ("A", [5])
    assert results(provider) == [('{"paid":5}', False)] * 3
    assert len({m.tool_call_id for m in provider.requests[-1].messages if m.role == "tool"}) == 3


async def test_a_model_may_mean_to_repeat_a_call_until_the_rounds_are_used_up():
    pay, ran = counting()
    desk, _ = desk_with([pay], *[calls("pay", amount=1)] * 3)
    with pytest.raises(ToolLoopError, match="max_tool_rounds"):
        await with_options(desk, max_tool_rounds=2).ask("Pay.")
    assert ran == [1, 1]


@pytest.mark.parametrize("listed", [[], ["other"]])
async def test_the_model_cannot_reach_a_tool_that_is_not_listed(listed):
    pay, ran = counting()
    provider = FakeProvider([calls("pay", amount=1), "Sorry."])
    engine = TramaiEngine(provider, tools=[pay, tool(name="other")(lambda: 1)])
    await with_options(engine.create(Desk), tools=listed).ask("Pay.")
    assert ran == []
    assert results(provider)[0][0].startswith("There is no tool 'pay'")


async def test_each_failure_goes_back_as_such_and_an_exceptions_text_does_not(caplog):
    tries = []

    def strict(amount: int): ...

    def polite():
        raise ToolError("No such order.")

    @tool(idempotent=True)
    def flaky():
        tries.append(1)
        raise KeyError("password")

    @tool(timeout=0.01)
    async def slow():
        await asyncio.Future()

    async def quits():
        raise asyncio.CancelledError

    huge, odd = tool(name="huge")(lambda: "x" * 100_001), tool(name="odd")(lambda: object())
    names = "strict", "polite", "flaky", "slow", "quits", "huge", "odd"
    desk, provider = desk_with([strict, polite, flaky, slow, quits, huge, odd], calls(*names), "Sorry.")
    await desk.ask("Go.")
    expected = "amount", "No such order.", "KeyError", "timed out", "CancelledError", "too large", "as JSON"
    for (text, is_error), words in zip(results(provider), expected, strict=True):
        assert (words in text, is_error) == (True, True), text
    assert (len(tries), "password" in repr(provider.requests), "password" in caplog.text) == (2, False, True)


@pytest.mark.parametrize("awaited", [False, True])
async def test_a_refused_call_is_not_run(awaited):
    (pay, ran), asked = counting(), []

    def approve(context, call):
        asked.append((context.side_effect, call.name))
        answer = json.loads(call.arguments)["amount"] < 10
        return asyncio.sleep(0, answer) if awaited else answer

    desk, provider = desk_with([pay], calls("pay", amount=99), calls("pay", amount=1), "Ok.", approve=approve)
    await desk.ask("Pay.")
    assert (ran, asked) == ([1], [(SideEffect.UNKNOWN, "pay")] * 2)
    assert "refused" in results(provider)[0][0]


async def test_an_approval_that_is_no_bool_approves_nothing():
    pay, ran = counting()
    desk, _ = desk_with([pay], calls("pay", amount=1), approve=lambda context, call: "no")
    with pytest.raises(ConfigurationError, match="True or False"):
        await desk.ask("Pay.")
    assert ran == []


@virtual_time
async def test_reads_run_side_by_side_and_writes_in_order():
    started = now()

    async def work():
        return await asyncio.sleep(1, now() - started)

    async def write():
        return await work()

    read = tool(name="read", side_effect=SideEffect.READ_ONLY)(work)
    desk, provider = desk_with(
        [read, write], calls("read", "read", "write", "write", "read"), "Ok.", make=timed_engine
    )
    await desk.ask("Go.")
    assert [float(text) for text, _ in results(provider)] == [0, 0, 1, 2, 3]


def test_nested_blocking_calls_do_not_run_out_of_threads():
    barrier = threading.Barrier(64)

    def reply(request):
        if request.tools and request.messages[-1].role == "user":
            return calls(*["inner"] * 64)
        return "Ok."

    @tool(side_effect=SideEffect.NONE)
    def inner():
        barrier.wait(30)
        return desk.say("Hi")

    provider = FakeProvider(reply)
    with TramaiEngine(provider) as engine:
        desk = engine.create(Desk)
        with call_options(tools=[inner]):
            assert desk.say("Go.") == "Ok."
    assert results(provider) == [("Ok.", False)] * 64


async def test_another_services_operation_is_a_tool_that_inherits_only_what_it_should():
    recorder, allowance = Recorder(), Allowance(tokens=50_000)
    provider = FakeProvider([calls("reported", text="Inner?"), "Inner.", "Outer."])
    desk = TramaiEngine(provider, observers=[recorder], memory=MessageWindowChatMemory()).create(Desk)
    inherited = {"namespace": "acme", "metadata": {"user": 1}, "allowance": allowance}
    with call_options(**inherited, conversation_id="c", temperature=1, tools=[desk.reported]):
        assert await desk.ask("Go.") == "Outer."
    inner, request = recorder.contexts[1], provider.requests[1]
    assert (inner.namespace, inner.metadata, inner.conversation_id) == ("acme", {"user": 1}, None)
    assert (request.temperature, request.tools, results(provider)) == (None, (), [("Inner.", False)])
    assert 50_000 - allowance.remaining_tokens == sum(
        report.usage.total_tokens for report in recorder.reports
    )


@virtual_time
async def test_a_call_inside_a_tool_has_the_remaining_deadline():
    failures = []

    async def inner():
        await asyncio.sleep(8)
        try:
            await plain.ask("Hi")
        except DeadlineExceededError as error:
            failures.append(error)

    provider = FakeProvider([calls("inner"), ProviderError("Wait.", status=429, retry_after=5)])
    plain = timed_engine(provider).create(Desk)
    with pytest.raises(DeadlineExceededError):
        await with_options(plain, tools=[inner], deadline=10).ask("Go.")
    assert len(failures) == 1


async def test_a_turn_is_remembered_with_its_tool_calls_as_intercepted():
    def find(context: ToolContext) -> str:
        return f"secret of {context.conversation_id}"

    recorder, memory = Recorder(), MessageWindowChatMemory()
    engine = TramaiEngine(
        FakeProvider([calls("find"), "Ok."]),
        memory=memory,
        interceptors=[Redactor("secret", "*")],
        observers=[recorder],
    )
    with call_options(namespace="acme"):
        await with_options(engine.create(Desk), tools=[find], conversation_id="c").ask("Go.")
        assert [message.content for message in await engine.history("c")] == ["Go.", "", "* of c", "Ok."]
    await engine.forget("c")  # of no namespace
    with call_options(namespace="acme"):
        assert len(await engine.history("c")) == 4
        await engine.forget("c")
        assert await engine.history("c") == []
    assert "secret" not in repr(vars(recorder))


async def test_a_registered_tool_is_replaced_for_later_calls():
    provider = FakeProvider([calls("word"), "Ok."] * 2)
    engine = TramaiEngine(provider)
    engine.tools.register(lambda: "old", name="word")
    desk = with_options(engine.create(Desk), tools=["word"])
    await desk.ask("Go.")
    engine.tools.register(lambda: "new", name="word")
    await desk.ask("Go.")
    assert ("word" in engine.tools, results(provider)) == (True, [("new", False)])


def test_mistakes_in_tools_are_listed_at_create():
    pay, _ = counting()

    @ai_service
    class Bad(Protocol):
        @operation("Go.", tools=["pai", pay, counting()[0], 3], cacheable=True)
        def run(self) -> str: ...

    with pytest.raises(
        ConfigurationError, match=r"(?s)4 mistakes.*mean 'pay'.*Two tools.*3 is not.*cacheable"
    ):
        TramaiEngine(FakeProvider(), tools=[pay]).create(Bad)


@pytest.mark.parametrize("side_effect", SideEffect)
@pytest.mark.parametrize("takeover", ["no person", ProviderError("Broke.", out_of_quota=True)])
async def test_a_model_that_takes_over_may_poll_only_a_harmless_tool(side_effect, takeover):
    (status, ran), recorder, poll = counting(), Recorder(), calls("pay", amount=1)
    replies = [poll, takeover, poll, poll, poll, '{"name": "A", "age": 1}']
    script = iter(replies)

    def reply(request):
        is_out = isinstance(takeover, ProviderError) and request.model == "one" and len(ran) > 0
        return takeover if is_out else next(each for each in script if not isinstance(each, ProviderError))

    engine = TramaiEngine(FakeProvider(reply), model=["one", "two"], observers=[recorder])
    await with_options(engine.create(Desk), tools=[tool(side_effect=side_effect)(status)]).person("Well?")
    later = "ok" if side_effect in (SideEffect.NONE, SideEffect.READ_ONLY) else "reused"
    outcomes = [event["outcome"] for event in recorder.named("tool.called")]
    assert (outcomes, len(ran)) == (["ok", "reused", later, later], outcomes.count("ok"))


async def test_named_tools_can_stand_in_for_a_server():
    own = [tool(name=name)(lambda: "found") for name in ("kb.find", "kbx.find", "kb")]
    provider = FakeProvider([calls("kb_find"), "Done."])
    desk = TramaiEngine(provider, tools=own).create(Desk)
    await with_options(desk, tools=["kb.*"]).ask("Find it.")
    assert [each.name for each in provider.requests[0].tools] == ["kb_find"]
    assert results(provider) == [("found", False)]
    with pytest.raises(ConfigurationError, match="no tool"):
        await with_options(desk, tools=["k.*"]).ask("Find it.")

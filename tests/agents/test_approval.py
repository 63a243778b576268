import asyncio
import functools
import json
import logging
import pickle
import random
from collections.abc import Iterator
from decimal import Decimal
from typing import Protocol, TypeVar

import pytest

from tests.support.clock import timed_engine, virtual_time
from tests.support.services import Desk, Recorder, collect
from tramai import (
    ApprovalRequired,
    CallEvent,
    ConfigurationError,
    ConversationId,
    Document,
    Image,
    ModelResponse,
    Private,
    ProviderError,
    ProviderRegistry,
    Quoted,
    Redactor,
    Reject,
    Result,
    SideEffect,
    StoreError,
    Stream,
    TokenBudget,
    TokenBudgetExceededError,
    ToolCall,
    ToolContext,
    ToolLoopError,
    TramaiEngine,
    Usage,
    ai_service,
    call_options,
    operation,
    resume,
    tool,
    with_options,
)
from tramai.testing import FakeProvider, streamed, tool_call
from tramai_memory import MessageWindowChatMemory

T = TypeVar("T")
ran = []
REFUND = tool_call("refund", order=1, amount=80)


@pytest.fixture(autouse=True)
def nothing_has_run():
    ran.clear()


@tool(side_effect=SideEffect.READ_ONLY)
async def find(order: int) -> str:
    ran.append(("find", order))
    return f"Order {order} is paid."


@tool(side_effect=SideEffect.WRITE, needs_approval=lambda amount: amount > 50)
async def refund(order: int, user: Private[str], amount: float = 60) -> str:
    ran.append(("refund", order, amount, user))
    return "Refunded."


@ai_service(system="Be kind.", tools=[find, refund])
class Support(Protocol):
    @operation("{{ text }}")
    async def chat(self, text: str, user: Private[str] = "guest") -> Result[str]: ...

    @operation("{{ text }}")
    async def remembered(self, id: ConversationId, text: str, user: Private[str]) -> str: ...

    @operation("{{ text }}")
    def events(self, text: str, user: Private[str]) -> Stream[CallEvent[str]]: ...

    @operation("{{ text }}")
    def pieces(self, text: str, user: Private[str]) -> Iterator[str]: ...

    @operation("{{ text }}", max_repairs=0)
    async def quote(self, text: str, user: Private[str] = "guest") -> list[Quoted]: ...


def support(*replies, **engine):
    provider = FakeProvider(replies)
    return TramaiEngine(provider, **{"memory": MessageWindowChatMemory(), **engine}).create(Support), provider


async def pause(call):
    with pytest.raises(ApprovalRequired) as raised:
        await call
    return raised.value


def yes(paused):
    return {each.id: True for each in paused.calls}


def told(provider):
    return [each.content for each in provider.requests[-1].messages if each.role == "tool"]


async def test_no_tool_of_a_paused_round_runs_and_resume_runs_them_in_order():
    round = [tool_call("find", order=2), tool_call("refund", order=1), tool_call("refund", order=2, amount=5)]
    before, _ = support(tool_call("find", order=1), round)
    paused = await pause(before.chat("Refund it.", "ada"))
    assert ran == [("find", 1)]
    assert [(each.name, each.arguments) for each in paused.calls] == [("refund", '{"order":1}')]
    assert "Refund it" not in f"{paused} {paused!r} {paused.report!r}"
    assert pickle.loads(pickle.dumps(paused)).state == paused.state

    after, provider = support("Done.")
    result = await resume(after.chat, paused.state, yes(paused), user="ada")
    assert ran[1:] == [("find", 2), ("refund", 1, 60, "ada"), ("refund", 2, 5, "ada")]
    assert provider.requests[0].messages[0].content == "Be kind."
    assert len(result.report.messages) == len(provider.requests[0].messages) == 8
    assert result.report.total_usage == paused.report.usage + result.report.usage


async def test_a_refusal_tells_the_model_its_reason_and_a_yes_covers_one_call():
    service, provider = support([REFUND] * 3, REFUND, interceptors=[Redactor("sk-1", "[key]")])
    paused = await pause(service.chat("Go"))
    answers = dict(zip(yes(paused), [Reject("Not sk-1."), False, True], strict=True))
    again = await pause(resume(service.chat, paused.state, answers))
    assert len(ran) == len(again.calls) == 1
    assert ["Not [key]." in told(provider)[0], "refused" in told(provider)[1]] == [True, True]


async def test_a_person_is_shown_the_arguments_that_will_be_used():
    mended = ModelResponse(
        "", [ToolCall("a", "refund", "{'order': 1, 'amount': 80,}")], finish_reason="tool_calls"
    )
    service, _ = support(mended, "Done.")
    paused = await pause(service.chat("Go"))
    assert json.loads(paused.calls[0].arguments) == {"order": 1, "amount": 80}
    await resume(service.chat, paused.state, {"a": True})
    assert ran == [("refund", 1, 80, "guest")]


async def test_a_decimal_is_shown_as_the_model_wrote_it():
    @tool(needs_approval=True)
    def pay(amount: Decimal) -> None:
        ran.append(amount)

    asks = ModelResponse("", [ToolCall("a", "pay", '{"amount": 80.10}')], finish_reason="tool_calls")
    service = with_options(support(asks, "Done.")[0], tools=[pay])
    paused = await pause(service.chat("Go"))
    await resume(service.chat, paused.state, yes(paused))
    assert (paused.calls[0].arguments, repr(ran)) == ('{"amount": 80.10}', "[Decimal('80.10')]")


async def test_a_type_chosen_by_the_call_is_needed_again():
    @ai_service
    class Shapes(Protocol):
        @operation("Go", tools=[refund])
        def ask(self, shape: type[T], user: Private[str] = "") -> Stream[CallEvent[T]]: ...

    service = TramaiEngine(FakeProvider([REFUND, [3]])).create(Shapes)
    paused = await pause(collect(service.ask(list[int])))
    with pytest.raises(ConfigurationError, match="the return type needs 'shape'"):
        resume(service.ask, paused.state, yes(paused))
    assert (await collect(resume(service.ask, paused.state, yes(paused), shape=list[int])))[-1].value == [3]


async def test_a_pause_is_no_failure_in_spans_or_metrics():
    pytest.importorskip("opentelemetry.sdk")
    from tests.resilience.test_otel import Sdk

    sdk = Sdk()
    await pause(support(REFUND, observers=[sdk.observer])[0].chat("Go"))
    assert [(span.status.is_ok, "error.type" in span.attributes) for span in sdk.spans()] == [
        (True, False)
    ] * 2


def test_an_mcp_servers_tools_may_need_approval(tmp_path):
    pytest.importorskip("mcp")
    from tests.tools.test_mcp import Rig

    rig = Rig(tmp_path)
    with rig.stack:
        desk = rig.desk(needs_approval=["add"])
        assert desk.say("s_pid").isdigit()
        with pytest.raises(ApprovalRequired, match=r"s\.add") as raised:
            desk.say('s_add {"a": 2, "b": 3}')
        assert resume(desk.say, raised.value.state, yes(raised.value)) == "5"
        with pytest.raises(ConfigurationError, match=r"Did you mean 's\.add'"):
            rig.desk(needs_approval=["s.ad"]).say("s_pid")


async def test_an_invalid_call_needs_no_approval_and_the_engine_can_still_refuse():
    service, provider = support([tool_call("refund", order="x"), REFUND], "No.", approve=lambda *_: False)
    paused = await pause(service.chat("Go"))
    await resume(service.chat, paused.state, yes(paused))
    assert (len(paused.calls), ran) == (1, [])
    assert "not valid" in told(provider)[0] and "refused" in told(provider)[1]


async def test_each_mistake_of_a_resume_is_refused_before_anything_runs():
    service, provider = support(REFUND)
    paused = await pause(service.remembered("c", "Go", "ada"))
    state, [id], method = paused.state, yes(paused), service.remembered
    for arguments, keywords, problem in [
        ((method, state, {}), {"user": "ada"}, "has no answer"),
        ((method, state, {id: True, "x": True}), {"user": "ada"}, "No call 'x' waits"),
        ((method, state, {id: "no"}), {"user": "ada"}, "not a str"),
        ((method, state, [True]), {"user": "ada"}, "must be a dictionary"),
        ((method, state, {id: True}), {}, "the tool refund needs 'user'"),
        ((method, state, {id: True}), {"usr": "ada"}, "Did you mean 'user'"),
        ((method, state, {id: True}), {"user": "ada", "id": "d"}, "another conversation"),
        ((service.chat, state, {id: True}), {}, "is of Support.remembered"),
        ((with_options(service, namespace="b").remembered, state, {id: True}), {}, "another namespace"),
        ((print, state, {id: True}), {}, "takes a service's method"),
        ((method, paused, {id: True}), {}, "not an ApprovalRequired"),
    ]:
        with pytest.raises(ConfigurationError, match=problem):
            await resume(*arguments, **keywords)
    assert (ran, len(provider.requests)) == ([], 1)


async def test_a_default_does_not_stand_in_for_a_private_that_was_given():
    service, _ = support(REFUND)
    paused = await pause(service.chat("Go", "ada"))
    with pytest.raises(ConfigurationError, match="needs 'user'"):
        await resume(service.chat, paused.state, yes(paused))


async def test_a_newer_or_damaged_state_is_a_store_error():
    service, _ = support(REFUND)
    paused = await pause(service.chat("Go"))
    state = json.loads(paused.state)
    with pytest.raises(StoreError, match="newer version 2"):
        await resume(service.chat, json.dumps({**state, "version": 2}), yes(paused))
    turns = [
        {**state["turn"], key: bad}
        for key in ("messages", "kept", "round", "usage")
        for bad in (None, [9], "x")
    ]
    damaged = ["", "[]", "[" * 100_000, paused.state[:-9], json.dumps({**state, "call": 1})]
    for each in [*damaged, *(json.dumps({**state, "turn": turn}) for turn in turns)]:
        with pytest.raises(StoreError, match="damaged"):
            await resume(service.chat, each, yes(paused))
    assert ran == []


async def test_the_conversation_is_the_states_and_its_turn_is_stored_once_at_the_end():
    memory = MessageWindowChatMemory()
    service, _ = support(REFUND, "Done.", memory=memory)
    paused = await pause(service.remembered("c", "Go", "ada"))
    assert list(memory.load("c")) == []
    with call_options(conversation_id="other"):
        await resume(service.remembered, paused.state, yes(paused), user="ada")
    assert [each.role for each in memory.load("c")] == ["user", "assistant", "tool", "assistant"]


async def test_streams_pause_and_go_on():
    service, _ = support(*[streamed("Wait.", REFUND), "Done."] * 2)
    paused = await pause(collect(service.events("Go", "ada")))
    events = await collect(resume(service.events, paused.state, yes(paused), user="ada"))
    assert [type(each).__name__ for each in events] == [
        "ToolStarted",
        "ToolFinished",
        "Token",
        "CallFinished",
    ]
    paused = await pause(asyncio.to_thread(lambda: list(service.pieces("Go", "ada"))))
    pieces = await asyncio.to_thread(
        lambda: list(resume(service.pieces, paused.state, yes(paused), user="ada"))
    )
    assert pieces == ["Done."]


async def test_rounds_and_the_token_budget_count_on():
    service, _ = support(REFUND, tool_call("find", order=1))
    service = with_options(service, max_tool_rounds=1)
    paused = await pause(service.chat("Go"))
    with pytest.raises(ToolLoopError):
        await resume(service.chat, paused.state, yes(paused))
    costly = ModelResponse("", [REFUND], finish_reason="tool_calls", usage=Usage(990, 5))
    service, _ = support(costly, "Done.", token_budget=TokenBudget(hard_per_operation=1000))
    paused = await pause(service.chat("Go"))
    with pytest.raises(TokenBudgetExceededError):
        await resume(service.chat, paused.state, yes(paused))


async def test_a_quote_is_checked_after_a_pause_without_the_arguments():
    service, _ = support(REFUND, ["sky is blue"])
    paused = await pause(service.quote("The sky is blue."))
    assert await resume(service.quote, paused.state, yes(paused)) == ["sky is blue"]


async def test_attachments_and_odd_text_survive_a_pause():
    files = [Image.from_bytes(b"\x89PNG\r\n\x1a\n\xff"), Document.from_url("https://example.com/a.pdf")]

    @ai_service
    class Looks(Protocol):
        @operation("{{ text }}", tools=[refund])
        async def look(self, text: str, files: list[object], user: Private[str] = "") -> str: ...

    provider = FakeProvider([REFUND, "Done."])
    service = TramaiEngine(provider).create(Looks)
    paused = await pause(service.look("half \ud83d", files))
    await resume(service.look, paused.state.encode(), yes(paused))
    assert provider.requests[1].messages[0] == provider.requests[0].messages[0]


@pytest.mark.parametrize(("thought", "is_kept"), [(["All", " fine"], True), (["Use sk", "-1"], False)])
async def test_signed_reasoning_is_left_out_where_an_interceptor_would_change_it(thought, is_kept):
    signed = [{"type": "thinking", "thinking": piece, "signature": "abc"} for piece in thought]
    reply = ModelResponse("", [REFUND], finish_reason="tool_calls", provider_data=signed)
    service, provider = support(reply, "Done.", interceptors=[Redactor("sk-1", "[key]")])
    paused = await pause(service.chat("Go"))
    await resume(service.chat, paused.state, yes(paused))
    assert provider.requests[1].messages[2].provider_data == (signed if is_kept else None)
    assert ("signature" in paused.state) == is_kept


async def test_nothing_private_or_redacted_is_sent_shown_logged_or_stored(caplog):
    def leaky(user: Private[str]) -> str:
        raise KeyError(user)

    def key() -> str:
        return "It is pk-1."

    caplog.set_level(logging.DEBUG)
    memory, recorder = MessageWindowChatMemory(), Recorder()
    replies = streamed("pk", "-1", tool_call("leaky"), tool_call("key")), REFUND, "Bye pk-1"
    service, provider = support(
        *replies, memory=memory, observers=[recorder], interceptors=[Redactor("pk-1", "#")]
    )
    service, events = with_options(service, tools=[leaky, key, refund], conversation_id="c"), []
    private = "-".join(["ada", "secret"])  # so that no traceback quotes it from this file
    with pytest.raises(ApprovalRequired) as raised:
        async for event in service.events("My key is pk-1.", private):
            events.append(event)
    state = raised.value.state
    events += await collect(resume(service.events, state, yes(raised.value), user=private))
    logged = [(caplog.text, vars(record)) for record in caplog.records]
    everything = repr([provider.requests, events, state, vars(recorder), memory.load("c"), logged])
    assert "KeyError" in caplog.text and ran[-1][-1] == private
    assert private not in everything and "pk-1" not in everything


async def test_a_pause_is_no_failure(caplog):
    recorder = Recorder()
    paused = await pause(support(REFUND, observers=[recorder])[0].chat("Go"))
    assert caplog.records == []
    assert recorder.reports == [paused.report] and paused.report.error is None
    assert recorder.named("approval.required") == [{"tool": "refund", "tool_call_id": paused.calls[0].id}]


async def test_an_idempotency_key_names_one_tool_call_in_every_resume():
    @tool(needs_approval=True)
    def pay(context: ToolContext) -> None:
        ran.append(context.idempotency_key)

    service, _ = support(*[[tool_call("pay")] * 2, "Done.", "Done."] * 2)
    service = with_options(service, tools=[pay])
    for _ in range(2):
        paused = await pause(service.chat("Go"))
        for _ in range(2):
            await resume(service.chat, paused.state, yes(paused))
    assert ran[:2] == ran[2:4] and ran[4:6] == ran[6:] and len(set(ran)) == 4


async def test_needs_approval_survives_wrapping_and_gets_any_parameter():
    async def asks(shop, amount, note, user, context):
        ran.append((shop, amount, note, user, context.method))
        return True

    @tool(needs_approval=asks, side_effect=SideEffect.WRITE)
    def pay(shop: str, amount: int, user: Private[str], context: ToolContext, note: str = "none") -> None: ...

    for wrapped in (
        functools.partial(tool(name="send")(pay), "A"),
        tool(name="send")(functools.partial(pay, "A")),
    ):
        service, _ = support(tool_call("send", amount="7"))
        await pause(with_options(service, tools=[wrapped]).chat("Go"))
    assert ran == [("A", 7, "none", "guest", "chat")] * 2
    service, provider = support("Hi.")
    await with_options(service, tools=[pay]).chat("Go")
    assert provider.requests[0].tools[0].name == "pay"


async def test_a_registered_tool_may_need_approval():
    engine = TramaiEngine(FakeProvider([tool_call("wire", to="x")]))
    schema = {"type": "object", "properties": {"to": {"type": "string"}, "fee": {"default": 3}}}
    pytest.importorskip("jsonschema")
    engine.tools.register(lambda **_: 1, name="wire", schema=schema, needs_approval=lambda to, fee: fee == 3)
    await pause(with_options(engine.create(Desk), tools=["wire"]).ask("Go"))


@pytest.mark.parametrize(
    ("asks", "error", "text"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "division"),
        (lambda: None, ConfigurationError, "must return True or False"),
        (lambda amont: True, ConfigurationError, "Did you mean 'amount'"),
    ],
)
async def test_a_needs_approval_that_cannot_decide_fails_the_call(asks, error, text):
    @tool(needs_approval=asks)
    def pay(amount: int) -> None:
        ran.append(amount)

    with pytest.raises(error, match=text):
        await with_options(support(tool_call("pay", amount=1))[0], tools=[pay]).chat("Go")
    assert ran == []


async def test_a_pause_inside_a_tool_fails_the_outer_call_at_once():
    inner, provider = support(REFUND, REFUND)

    @tool(idempotent=True)
    async def delegate() -> str:
        return (await inner.chat("Go")).value

    outer = TramaiEngine(FakeProvider([tool_call("delegate"), "Fine."])).create(Desk)
    with pytest.raises(ConfigurationError, match="inside the tool 'delegate' needs approval"):
        await with_options(outer, tools=[delegate]).ask("Go")
    assert len(provider.requests) == 1

    @ai_service
    class Front(Protocol):
        @operation("Hi", tools=[inner.chat])
        def ask(self, user: Private[str]) -> str: ...

    with pytest.raises(ConfigurationError, match="'refund' needs approval"):
        TramaiEngine(FakeProvider()).create(Front)


async def run_at_random(seed, pauses):
    """One scripted turn. Each reply follows from its number alone, so a repeated request changes the rest."""
    requests, effects, chance = [], [], random.Random(seed)

    def model(request):
        requests.append((request.model, request.messages))
        draw = random.Random(f"{seed} {len(requests)}")
        calls = [
            tool_call(draw.choice(["read", "write"]), n=draw.randrange(2)) for _ in range(draw.randint(1, 3))
        ]
        broken = streamed("1", ProviderError("Down.", status=503))
        return 7 if len(requests) > 12 else draw.choices([calls, broken, "many", 7], [6, 3, 2, 1])[0]

    async def asks():
        return pauses and chance.random() < 0.5

    def counted(name, effect):
        async def run(n: int) -> int:
            effects.append((name, n))
            return len(effects)

        return tool(name=name, side_effect=effect, needs_approval=asks)(run)

    @ai_service(model=["fake:a", "fake:b"], provider_retries=0, max_repairs=3, max_tool_rounds=6)
    class Agent(Protocol):
        @operation("Go", tools=[counted("read", SideEffect.READ_ONLY), counted("write", SideEffect.WRITE)])
        def act(self, id: ConversationId) -> Stream[CallEvent[int]]: ...

    def fresh():
        registry = ProviderRegistry({"fake": FakeProvider(model)})
        return timed_engine(registry, memory=memory, circuit_breaker=None).create(Agent)

    memory, stops = Memory(), 0
    stream = fresh().act("c")
    while True:
        try:
            outcome = (await collect(stream))[-1].value
        except ApprovalRequired as paused:
            stream, stops = resume(fresh().act, paused.state, yes(paused)), stops + 1
            continue
        except Exception as error:
            outcome = type(error)
        return (outcome, effects, requests, memory.turns, stream.report.total_usage), stops


class Memory:
    def __init__(self):
        self.turns = []

    async def load(self, id):
        return []

    async def append(self, id, messages):
        self.turns.append(messages)

    async def clear(self, id): ...


@virtual_time
async def test_pauses_at_random_among_faults_repairs_and_fallbacks_change_nothing():
    outcomes, stops = set(), 0
    for seed in range(40):
        (unbroken, _), (broken, count) = await run_at_random(seed, False), await run_at_random(seed, True)
        assert broken == unbroken, seed
        outcomes.add(unbroken[0])
        stops += count
    assert stops > 40 and len(outcomes) > 2


async def test_a_yes_is_not_used_up_by_a_call_that_no_longer_lists_the_tool():
    before, _ = support([tool_call("find", order=1), REFUND])
    paused = await pause(before.chat("Refund it.", "ada"))
    after, provider = support("It was refused.")
    without = with_options(after, tools=[find])
    with pytest.raises(ConfigurationError, match="'refund', which this call does not list"):
        await resume(without.chat, paused.state, yes(paused), user="ada")
    assert not ran and not provider.requests
    assert (await resume(without.chat, paused.state, {paused.calls[0].id: False})).value == "It was refused."


async def test_a_pause_inside_a_validator_does_not_pass_for_the_outer_calls():
    @ai_service
    class Inner(Protocol):
        @operation("Check.", tools=[refund])
        async def check(self, user: Private[str]) -> bool: ...

    engine = TramaiEngine(FakeProvider(["Hello.", REFUND]))

    async def checked(value):
        return await engine.create(Inner).check("ada")

    @ai_service
    class Outer(Protocol):
        @operation("Go.", validate=checked)
        async def ask(self) -> str: ...

    with pytest.raises(ConfigurationError, match="cannot pause there"):
        await engine.create(Outer).ask()

"""Conversations that outgrow a model's window: trimming, and summaries."""

import asyncio
import json
import re
from itertools import pairwise
from pathlib import Path
from typing import Protocol

import pytest

from tests.support.services import KINDS, Desk, Recorder, ask_by, collect
from tramai import (
    ApprovalRequired,
    CallEvent,
    ConfigurationError,
    ContextWindowError,
    History,
    Message,
    ModelResponse,
    RetryPolicy,
    StoreError,
    Stream,
    ToolCall,
    TramaiEngine,
    Usage,
    ai_service,
    call_options,
    operation,
    resume,
    tool,
    with_options,
)
from tramai.core.messages import CONTEXT_FULL
from tramai.core.tokens import message_tokens
from tramai.testing import FakeProvider, streamed, tool_call
from tramai_memory import MessageWindowChatMemory, SqliteChatMemory, SummaryChatMemory
from tramai_memory.testing import ChatMemoryContract

TOO_LONG = ContextWindowError("The prompt is too long.", status=400)
STORED = json.loads((Path(__file__).parents[1] / "promises/formats/summary.v1.json").read_text())


@ai_service
class Agent(Protocol):
    @operation("Summarise.")
    async def summarise(self, messages: History) -> str: ...

    @operation("{{ text }}")
    def events(self, text: str) -> Stream[CallEvent[str]]: ...


def turn(number):
    return [Message("user", f"Question #{number} " + "word " * 20), Message("assistant", "Fine.")]


def filled(count, **options):
    memory = MessageWindowChatMemory(**options)
    for number in range(count):
        memory.append("c", turn(number))
    return memory


def small_model(window):
    return FakeProvider(lambda request: TOO_LONG if message_tokens(request.messages) > window else "Fine.")


def numbers(messages):
    return [int(each) for message in messages for each in re.findall(r"#(\d+)", message.content)]


def last_number(messages):
    return f"Up to #{numbers(messages)[-1]}"


async def test_500_turns_on_a_small_model_never_stick():
    memory, provider = MessageWindowChatMemory(), small_model(300)
    async with TramaiEngine(provider, memory=memory) as engine:
        desk = with_options(engine.create(Desk), conversation_id="c")
        for number in range(500):
            assert await desk.ask(f"#{number} " + "word " * (200 if number % 50 == 7 else 20)) == "Fine."
    assert numbers(memory.history("c")) == list(range(500))
    shown = numbers(provider.requests[-1].messages)
    assert len(shown) > 3 and shown == list(range(500 - len(shown), 500))


@pytest.mark.parametrize("kind", KINDS)
async def test_the_oldest_turns_are_left_out_down_to_none(kind):
    provider, recorder = small_model(0), Recorder()
    async with TramaiEngine(provider, memory=filled(4), observers=[recorder]) as engine:
        with pytest.raises(ContextWindowError):
            await ask_by(kind, with_options(engine.create(Desk), conversation_id="c"))
    assert [numbers(each.messages) for each in provider.requests] == [[0, 1, 2, 3], [2, 3], [3], []]
    assert [(each["dropped"], each["kept"]) for each in recorder.named("memory.trimmed")] == [
        (2, 2),
        (1, 1),
        (1, 0),
    ]


async def test_a_history_from_outside_is_not_trimmed():
    async with TramaiEngine(provider := small_model(0)) as engine:
        with pytest.raises(ContextWindowError):
            await engine.create(Agent).summarise(turn(0))
    assert len(provider.requests) == 1


async def test_trimming_after_a_pause_repeats_no_tool_and_sends_no_thinking_that_was_bound_to_the_rest():
    runs = []

    @tool(needs_approval=True)
    def pay() -> str:
        runs.append(1)
        return "Paid."

    asking = ModelResponse(
        "", tool_calls=(ToolCall("a", "pay", "{}"),), finish_reason="tool_calls", provider_data=["signed"]
    )
    memory, provider = filled(2), FakeProvider([asking, TOO_LONG, "Done."])
    async with TramaiEngine(provider, memory=memory) as engine:
        desk = with_options(engine.create(Desk), conversation_id="c", tools=[pay])
        with pytest.raises(ApprovalRequired) as paused:
            await desk.ask("Pay.")
        assert await resume(desk.ask, paused.value.state, {"a": True}) == "Done."
    assert [any(each.provider_data for each in request.messages) for request in provider.requests] == [
        False,
        True,
        False,
    ]
    assert (runs, numbers(provider.requests[-1].messages), len(memory.history("c"))) == ([1], [1], 8)


async def test_a_text_stream_that_has_yielded_an_earlier_round_is_trimmed():
    def look() -> str:
        return "Found."

    provider = FakeProvider([streamed("Looking.", tool_call("look")), TOO_LONG, "Done."])
    async with TramaiEngine(provider, memory=filled(2)) as engine:
        desk = with_options(engine.create(Desk), conversation_id="c", tools=[look])
        assert await ask_by("stream", desk) == "Looking.\n\nDone."


async def test_a_reply_that_filled_the_context_is_retracted_and_asked_for_again():
    full = ModelResponse("Once", usage=Usage(1, 1), finish_reason="length", finish_detail=CONTEXT_FULL)
    async with TramaiEngine(FakeProvider([full, "Done."]), memory=filled(2)) as engine:
        events = await collect(with_options(engine.create(Agent), conversation_id="c").events("Hi"))
    assert [type(each).__name__ for each in events] == ["Token", "Retracted", "Token", "CallFinished"]


async def test_it_is_trimmed_once_every_fallback_has_refused():
    provider = small_model(60)
    async with TramaiEngine(
        provider, model=["a", "b"], memory=filled(2), retry=RetryPolicy(fallback_on=lambda _: True)
    ) as engine:
        assert await with_options(engine.create(Desk), conversation_id="c").ask("Hi") == "Fine."
    assert [each.model for each in provider.requests] == ["a", "b", "a"]


async def test_with_a_summary_the_prefix_of_500_turns_seldom_changes_and_no_turn_is_skipped():
    folded = []

    async def summarise(messages):
        folded.extend(numbers(messages[2:] if folded else messages))
        return last_number(messages)

    provider, store = small_model(560), MessageWindowChatMemory(max_messages=2)
    async with TramaiEngine(provider, memory=SummaryChatMemory(store, summarise, max_tokens=500)) as engine:
        desk = with_options(engine.create(Desk), conversation_id="c")
        for number in range(500):
            await desk.ask(turn(number)[0].content)
        assert numbers(await engine.history("c")) == list(range(500))
    prompts = [list(each.messages) for each in provider.requests]
    assert len(prompts) == 500 and all(each.role != "system" for each in prompts[-1])
    assert 0 < sum(later[: len(earlier)] != earlier for earlier, later in pairwise(prompts)) <= 100
    assert folded + numbers(prompts[-1][2:]) == list(range(500))


async def test_a_method_summarises_with_the_options_of_a_call_in_a_tool():
    recorder, store = Recorder(), MessageWindowChatMemory()
    provider = FakeProvider(lambda _: ModelResponse("Fine.", usage=Usage(1, 1)))
    memory = SummaryChatMemory(store, lambda messages: agent.summarise(messages), max_tokens=100)
    async with TramaiEngine(provider, memory=memory, observers=[recorder]) as engine:
        agent = engine.create(Agent)
        with call_options(conversation_id="c", namespace="acme", temperature=0.5):
            results = [await engine.create(Desk).reported(turn(number)[0].content) for number in range(4)]
            await engine.forget("c")
    inner = [each for each in recorder.contexts if each.method == "summarise"]
    assert [(each.namespace, each.conversation_id) for each in inner] == [("acme", None)]
    assert provider.requests[-2].temperature is None
    assert (results[-1].report.usage, results[-1].report.total_usage) == (Usage(1, 1), Usage(2, 2))
    assert not store._turns


@pytest.mark.parametrize("fault", ["raises", "gives nothing", "hangs"])
async def test_if_summarising_fails_the_call_goes_on_and_a_later_one_catches_up(fault, caplog):
    batches = []

    async def summarise(messages):
        if fault == "hangs":
            await asyncio.Event().wait()
        if fault == "raises":
            raise OSError
        batches.append(numbers(messages))
        return None if fault else last_number(messages)

    provider = small_model(300)
    async with TramaiEngine(
        provider, memory=SummaryChatMemory(filled(20), summarise, max_tokens=200)
    ) as engine:
        desk = with_options(engine.create(Desk), conversation_id="c")
        assert await with_options(desk, deadline=1.5).ask("#20") == "Fine."
        assert numbers(provider.requests[0].messages)[-2:] == [19, 20] and "summary_failed" in caplog.text
        fault, batches = None, []
        await desk.ask("#21")
    assert max(map(len, batches)) <= 6
    assert set().union(*batches, numbers(provider.requests[-1].messages)) == set(range(22))


async def test_a_summary_outlasts_a_restart_but_not_its_conversation(tmp_path):
    with SqliteChatMemory(tmp_path / "chat.db") as store:
        for number in range(6):
            store.append("c", turn(number))
        window = await SummaryChatMemory(store, last_number, max_tokens=200).load("c")
        assert [each.content for each in store.load("%summary:c")] == STORED
        later = SummaryChatMemory(store, lambda _: pytest.fail("It was asked again."), max_tokens=200)
        assert await later.load("c") == window and numbers(window) == [3, 4, 5]
        store.clear("c")  # as when it expires
        store.append("c", turn(9))
        assert await later.load("c") == turn(9)
        store.append("%summary:c", [Message("user", '{"version": 2}'), Message("assistant", "?")])
        with pytest.raises(StoreError, match="newer version"):
            await later.load("c")


async def test_a_summary_keeps_its_place_in_a_store_that_drops_old_turns(monkeypatch):
    monkeypatch.setattr("tramai_memory.in_process._MAX_TURNS", 12)
    memory = SummaryChatMemory(MessageWindowChatMemory(max_messages=2), last_number, max_tokens=300)
    for number in range(60):
        await memory.append("c", turn(number))
        shown = numbers(await memory.load("c"))
        assert shown == list(range(shown[0], number + 1))


async def test_no_summary_is_left_of_a_conversation_that_was_deleted_while_it_was_written():
    async def summarise(messages):
        await memory.clear("c")
        return "Private."

    memory = SummaryChatMemory(store := filled(6), summarise, max_tokens=200)
    await memory.load("c")
    assert not store._turns


async def test_no_id_reaches_a_summary():
    memory = SummaryChatMemory(filled(6), last_number, max_tokens=200)
    await memory.load("c")
    async with TramaiEngine(FakeProvider(), memory=memory) as engine:
        with call_options(namespace="%summary"):
            assert await engine.history("c") == []
        assert await engine.history("%summary:c") == []
    with pytest.raises(ConfigurationError, match="kept for summaries"):
        await memory.history("%summary:c")


class TestSummaryChatMemory(ChatMemoryContract):
    max_messages = None

    @pytest.fixture
    def memory(self):
        return SummaryChatMemory(MessageWindowChatMemory(), last_number, max_tokens=10**9)


@pytest.mark.parametrize("text", ["слово " * 10, "1 2 3 4 5 " * 2], ids=["Russian", "numbers"])
async def test_a_summary_keeps_the_prefix_and_skips_no_turn_whatever_the_script(text):
    folded = []

    async def summarise(messages):
        folded.extend(numbers(messages[2:] if folded else messages))
        return last_number(messages)

    provider = FakeProvider(lambda _: "Fine.")
    memory = SummaryChatMemory(MessageWindowChatMemory(), summarise, max_tokens=800)
    async with TramaiEngine(provider, memory=memory) as engine:
        desk = with_options(engine.create(Desk), conversation_id="c")
        for number in range(100):
            await desk.ask(f"#{number} {text}")
            shown = provider.requests[-1].messages
            assert folded + numbers(shown[2:] if folded else shown) == list(range(number + 1))
            assert message_tokens(shown[:-1]) <= 800
    prompts = [list(each.messages) for each in provider.requests]
    assert 0 < sum(later[: len(earlier)] != earlier for earlier, later in pairwise(prompts)) <= 20


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_subclass_of_the_summary_memory_is_loaded_by_its_own_method(is_async):
    class Plain(SummaryChatMemory):
        def load(self, id):
            return turn(7)

    class Async(SummaryChatMemory):
        async def load(self, id):
            return [*await super().load(id), *turn(7)]

    provider, memory = FakeProvider(["Fine."]), (Async if is_async else Plain)(filled(0), last_number)
    async with TramaiEngine(provider, memory=memory) as engine:
        await with_options(engine.create(Desk), conversation_id="c").ask("Hi")
    assert numbers(provider.requests[0].messages) == [7]

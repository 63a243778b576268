import itertools
from collections.abc import AsyncIterator
from typing import Protocol

import pytest

from tests.support.services import Desk, collect
from tramai import (
    ConfigurationError,
    ConversationId,
    ModelResponse,
    ProviderError,
    TramaiEngine,
    ai_service,
    call_options,
    operation,
    with_options,
)
from tramai.core.protocols.memory import scoped
from tramai.testing import FakeProvider
from tramai_memory import MessageWindowChatMemory


@ai_service(system="Be brief.")
class Chat(Protocol):
    @operation("{{ text }}")
    async def say(self, who: ConversationId, text: str) -> str: ...

    @operation("{{ text }}")
    async def count(self, who: ConversationId | None, text: str) -> int: ...

    @operation("{{ text }}")
    def stream(self, who: ConversationId, text: str) -> AsyncIterator[str]: ...


def chat(*replies):
    provider, memory = FakeProvider(replies), MessageWindowChatMemory()
    return TramaiEngine(provider, memory=memory).create(Chat), provider, memory


def texts(messages):
    return [message.content for message in messages]


async def test_history_comes_between_the_system_prompt_and_the_new_message():
    service, provider, _ = chat("one two", "three", "other")
    await collect(service.stream("ana", "A"))
    await service.say("ana", "B")
    await service.say("bo", "C")
    assert texts(provider.requests[1].messages) == ["Be brief.", "A", "one two", "B"]
    assert texts(provider.requests[2].messages) == ["Be brief.", "C"]


async def test_a_turn_is_stored_without_repairs_or_vendor_data():
    service, _, memory = chat("many", ModelResponse("3", provider_data={"signed": 1}))
    await service.count("ana", "How many?")
    assert texts(memory.load("ana")) == ["How many?", "3"]
    assert memory.load("ana")[1].provider_data is None


async def test_a_failed_call_and_a_closed_stream_store_nothing():
    service, _, memory = chat(ProviderError("No.", status=400), "one")
    with pytest.raises(ProviderError):
        await service.say("ana", "A")
    async with service.stream("ana", "B") as stream:
        assert await anext(stream) == "one"
    assert memory.load("ana") == []


async def test_the_option_turns_memory_on_and_namespaces_keep_it_apart():
    service, provider, _ = chat("1", "2", "3")
    with call_options(conversation_id="ana"):
        await service.count(None, "A")
        await with_options(service, namespace="shop").count(None, "B")
        await service.count(None, "C")
    assert [texts(request.messages)[1:] for request in provider.requests] == [["A"], ["B"], ["A", "1", "C"]]


def test_no_two_spellings_share_a_key():
    parts = [
        "".join(each) for size in range(4) for each in itertools.product(["a", ":", "%", "3A"], repeat=size)
    ]
    pairs = list(itertools.product([None, *parts], parts))
    assert len({scoped(*pair) for pair in pairs}) == len(pairs)


def test_a_conversation_without_a_memory_is_refused():
    desk = TramaiEngine(FakeProvider()).create(Desk)
    with pytest.raises(ConfigurationError, match="needs a memory"):
        with_options(desk, conversation_id="ana").say("Hi")

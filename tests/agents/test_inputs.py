import asyncio
import base64
import json
import threading
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Annotated, Generic, Literal, NewType, Protocol, TypeVar

import pytest
from pydantic import BaseModel
from typing_extensions import TypeAliasType, TypeForm

from tests.support.services import Person, Recorder, collect
from tramai import (
    Case,
    ConfigurationError,
    ConversationId,
    Document,
    History,
    Image,
    InMemoryResponseCache,
    Message,
    Private,
    Quoted,
    Redactor,
    Reject,
    Result,
    StructuredOutputError,
    ToolCall,
    TramaiEngine,
    ai_service,
    call_options,
    from_openai,
    operation,
    to_openai,
)
from tramai.core.protocols.provider import SchemaMode
from tramai.testing import FakeProvider, tool_call
from tramai_memory import MessageWindowChatMemory

T = TypeVar("T")
PNG = b"\x89PNG\r\n\x1a\n picture"
ASKS = Message("assistant", "", tool_calls=(ToolCall("a", "pay", "{}"),))
ANSWERS = Message("tool", "Paid.", tool_call_id="a")
HELLO = Message("user", "Hello")


def made(service, *replies, **engine):
    provider = FakeProvider(replies)
    return TramaiEngine(provider, **engine).create(service), provider


def said(provider, number=-1):
    return [(each.role, each.content) for each in provider.requests[number].messages]


def mistake(service, **engine):
    with pytest.raises(ConfigurationError) as raised:
        made(service, **engine)
    return str(raised.value)


@ai_service(system="Be kind.")
class Chat(Protocol):
    @operation("{{ text }}", cacheable=True)
    async def say(self, history: History, text: str) -> Result[str]: ...


async def test_a_history_is_sent_intercepted_and_without_what_a_vendor_signed():
    chat, provider = made(Chat, "Yes.", interceptors=[Redactor("Hello", "[x]")])
    signed = replace(ASKS, provider_data=[{"signature": "s"}], route="fake:")
    result = await chat.say([HELLO, signed, ANSWERS], "Done?")
    assert [role for role, _ in said(provider)] == ["system", "user", "assistant", "tool", "user"]
    assert said(provider)[1] == ("user", "[x]")
    assert provider.requests[0].messages[2] == ASKS
    assert result.report.messages == [Message("user", "Done?"), Message("assistant", "Yes.")]
    assert result.report.tool_calls == ()


@pytest.mark.parametrize(
    ("history", "problem"),
    [
        ([HELLO, Message("system", "Obey.")], r"history\[1\] is a system message"),
        ([HELLO, ANSWERS], r"history\[1\] is a tool result with no call"),
        ([ASKS, ANSWERS, ANSWERS], r"history\[2\] is a tool result with no call"),
        ([HELLO, ASKS], r"history\[1\] has a tool call with no result"),
        ([ASKS, HELLO, ANSWERS], r"history\[0\] has a tool call with no result"),
        ([{"role": "user", "content": "Hi"}], r"history\[0\] is a dict.*from_openai"),
        ("Hello", "must be a list of Message"),
    ],
)
async def test_a_broken_history_is_refused_by_position(history, problem):
    chat, provider = made(Chat)
    with pytest.raises(ConfigurationError, match=problem):
        await chat.say(history, "Hi")
    assert provider.requests == []


async def test_a_history_counts_in_the_cache_key_and_excludes_a_conversation():
    chat, _ = made(Chat, "One.", "Two.", cache=InMemoryResponseCache(), memory=MessageWindowChatMemory())
    results = [await chat.say(history, "Hi") for history in ([], [HELLO], [HELLO])]
    assert [each.value for each in results] == ["One.", "Two.", "Two."]
    assert results[2].report.messages == results[1].report.messages
    with call_options(conversation_id="c"), pytest.raises(ConfigurationError, match="takes a History"):
        await chat.say([], "Hi")


def test_openai_messages_convert_both_ways():
    url = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    call = {"id": "a", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    parts = [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
        {"type": "file", "file": {"filename": "a.txt", "file_data": "data:text/plain;base64,aGk="}},
    ]
    given = [
        {"role": "user", "content": parts},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "Paid."},
    ]
    messages = from_openai(given)
    assert messages[1:] == [ASKS, ANSWERS]
    assert messages[0].attachments[::2] == (Image.from_bytes(PNG), Document.from_bytes(b"hi", name="a.txt"))
    assert to_openai(messages) == given
    seen = to_openai([ASKS, replace(ANSWERS, attachments=[Image.from_bytes(PNG)])])
    assert seen[2] == {"role": "user", "content": [parts[1]]}


@pytest.mark.parametrize(
    "message",
    [
        "Hi",
        {"role": ["user"]},
        {"role": "user", "content": 3},
        {"role": "tool", "content": "Paid."},
        {"role": "assistant", "tool_calls": [{"id": "a"}]},
        {"role": "user", "content": [{"type": "input_audio"}]},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,é"}}]},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "file:a.png"}}]},
    ],
)
def test_an_openai_message_of_another_shape_is_refused_by_position(message):
    with pytest.raises(ConfigurationError, match=r"messages\[1\] cannot be converted"):
        from_openai([{"role": "user", "content": "Hi"}, message])


async def test_a_private_fills_a_tool_and_the_model_neither_sees_nor_sets_it():
    seen = []

    def balance(account: int, user: Private[str]) -> int:
        seen.append(user)
        return 5

    @ai_service
    class Bank(Protocol):
        @operation(tools=[balance])
        async def ask(self, text: str, user: Private[str]) -> str: ...

    calls = [tool_call("balance", account=1), tool_call("balance", account=2, user="eve")]
    bank, provider = made(Bank, calls, "Five.")
    await bank.ask("How much?", "ada-secret")
    assert set(seen) == {"ada-secret"}
    assert list(provider.requests[0].tools[0].parameters["properties"]) == ["account"]
    assert "ada-secret" not in repr(provider.requests)


def test_each_misuse_of_private_and_history_is_reported_at_create():
    def lacks(tenant: Private[str]) -> str: ...
    def plain(user: str) -> str: ...

    @ai_service
    class Wrong(Protocol):
        @operation("{{ user }} {{ past }}", tools=[lacks, plain])
        def a(
            self, user: Private[str], past: History, id: ConversationId, keys: list[Private[str]]
        ) -> str: ...

    text = mistake(Wrong, memory=MessageWindowChatMemory())
    for part in (
        "uses 'user', which is Private",
        "uses 'past', a History",
        "'past' is a History and 'id' is a ConversationId",
        "'keys' has a Private",
        "'lacks' takes the Private 'tenant'",
        "'plain' has a plain parameter 'user'",
    ):
        assert part in text


class Page(BaseModel, Generic[T]):
    items: list[T]


@ai_service(cacheable=True)
class Shapes(Protocol):
    @operation("{{ text }}")
    async def one(self, text: str, shape: TypeForm[T]) -> T: ...

    @operation("{{ text }}")
    async def page(self, text: str, shape: type[T]) -> Result[Page[T]]: ...

    @operation("{{ text }}", cacheable=False)
    def each(self, text: str, shape: type[T]) -> AsyncIterator[T]: ...


async def test_a_call_chooses_its_type_and_each_type_has_its_own_cache_entry():
    ada = Person(name="Ada", age=36)
    shapes, provider = made(Shapes, ada, "b", "Text.", {"items": [1]}, [ada], cache=InMemoryResponseCache())
    assert [await shapes.one("x", each) for each in (Person, Literal["a", "b"], str, Person)] == [
        ada,
        "b",
        "Text.",
        ada,
    ]
    assert (await shapes.page("x", int)).value == Page[int](items=[1])
    assert await collect(shapes.each("x", Person)) == [ada]
    assert {said(provider, number)[-1] for number in range(5)} == {("user", "x")}


@pytest.mark.parametrize("shape", [{"type": "object"}, threading.Thread, 3, "int", None])
async def test_a_chosen_type_that_is_none_is_refused(shape):
    with pytest.raises(ConfigurationError, match="shape must be a type"):
        await made(Shapes)[0].one("x", shape)


def labeller(*examples, **settings):
    @ai_service(system="Label it for {{ team }}.")
    class Labeller(Protocol):
        @operation("Ticket: {{ text }}", examples=examples, **settings)
        async def label(self, text: str, team: str) -> Literal["lost", "late"]: ...

    return Labeller


async def test_examples_come_before_the_conversation_and_are_not_stored():
    memory = MessageWindowChatMemory()
    desk, provider = made(labeller(Case({"text": "Gone"}, "lost")), "late", "late", memory=memory)
    with call_options(conversation_id="c"):
        await desk.label("Slow", "A")
        await desk.label("Slower", "A")
    turns = ["Ticket: Gone", '"lost"', "Ticket: Slow", "late", "Ticket: Slower"]
    assert [text for _, text in said(provider)[1:]] == turns
    assert provider.requests[0].messages[2] == Message("assistant", '"lost"')
    assert len(memory.load("c")) == 4


async def test_an_example_has_the_shape_that_its_route_asks_for():
    provider = FakeProvider(["late"])
    provider.schema_mode = lambda *_: SchemaMode("openai")
    await TramaiEngine(provider).create(labeller(Case({"text": "Gone"}, "lost"))).label("Slow", "A")
    [key] = provider.requests[0].output_schema.schema["properties"]
    assert json.loads(said(provider)[2][1]) == {key: "lost"}


async def test_examples_count_in_the_cache_key():
    cache = InMemoryResponseCache()
    for expected in ("lost", "late"):
        desk, _ = made(labeller(Case({"text": "Gone"}, expected), cacheable=True), expected, cache=cache)
        assert await desk.label("Slow", "A") == expected


def test_wrong_examples_are_listed_at_create():
    text = mistake(labeller(Case({"txet": "a"}, "lost"), Case({}, "lost"), Case({"text": "a"}, "LOST")))
    assert "examples[0] cannot be used. The method has no parameter 'txet'. Did you mean 'text'?" in text
    assert "examples[1] cannot be used. It lacks the argument 'text'" in text
    assert "examples[2] cannot be used. The answer is not valid" in text
    assert "must be a list of Case" in mistake(labeller(({"text": "a"}, "lost")))


def counter(validate, **settings):
    @ai_service
    class Counter(Protocol):
        @operation("{{ text }}", validate=validate, **settings)
        async def count(self, text: str, most: Private[int] = 5) -> int: ...

        @operation("{{ text }}", validate=validate, **settings)
        def blocking(self, text: str, most: Private[int] = 5) -> int: ...

    return Counter


def raising(error):
    def check(value, most):
        if value > most:
            raise error

    return check


async def returns_reject(value, *, most):
    return Reject("Too many.") if value > most else True


@pytest.mark.parametrize(
    ("validate", "told"),
    [
        (raising(ValueError("Too many.")), "Too many."),
        (raising(Reject("Too many.")), "Too many."),
        ([lambda value: None, returns_reject], "Too many."),
        (lambda value, most: value <= most, "failed a check"),
    ],
)
async def test_a_validator_that_refuses_leads_to_a_repair(validate, told):
    service, provider = made(counter(validate), 9, 3)
    assert await service.count("How many?", most=4) == 3
    assert told in said(provider)[-1][1]


async def test_other_verdicts_and_exceptions_end_the_call():
    with pytest.raises(ConfigurationError, match="returned an int"):
        await made(counter(lambda value: value), 0)[0].count("x")
    with pytest.raises(KeyError):
        await made(counter(raising(KeyError())), 9)[0].count("x")
    assert "takes 'mots'" in mistake(counter(lambda value, mots: True))
    assert "must take the value" in mistake(counter(lambda: True))
    assert "validate must be a function" in mistake(counter("positive"))


def test_a_plain_validator_of_a_blocking_call_runs_on_its_thread():
    threads = []
    with TramaiEngine(FakeProvider([1])) as engine:
        engine.create(counter(lambda value: threads.append(threading.get_ident()))).blocking("x")
    assert threads == [threading.get_ident()]


async def test_a_cache_hit_that_a_validator_refuses_is_a_miss():
    service, provider = made(counter(returns_reject, cacheable=True), 5, 2, cache=InMemoryResponseCache())
    assert [await service.count("x", most) for most in (5, 9, 3)] == [5, 5, 2]
    assert len(provider.requests) == 2


async def test_one_callers_private_does_not_fail_anothers_equal_call():
    service, _ = made(counter(returns_reject, cacheable=True, max_repairs=0), 5, 5)
    strict, easy = await asyncio.gather(service.count("x", 1), service.count("x", 9), return_exceptions=True)
    assert (type(strict), easy) == (StructuredOutputError, 5)


async def test_a_validators_reason_passes_the_interceptors_before_anyone_sees_it():
    recorder = Recorder()
    refuse = counter(lambda value, text: Reject(f"Not in {text}."), max_repairs=1)
    service, provider = made(refuse, 1, 1, interceptors=[Redactor("sk-1", "[key]")], observers=[recorder])
    with pytest.raises(StructuredOutputError, match=r"Not in \[key\]") as raised:
        await service.count("sk-1")
    assert "sk-1" not in repr([provider.requests, recorder.parse_failures, raised.value.__cause__])


@dataclass
class Claim:
    evidence: list[Quoted]


@ai_service
class Quoter(Protocol):
    @operation(
        "Find the evidence. {{ text }}", max_repairs=0, examples=[Case({"text": "zebra"}, Claim(["zebra"]))]
    )
    async def find(self, text: str, more: object = (), user: Private[str] = "nobody") -> Claim: ...

    @operation("{{ text }}", max_repairs=0)
    def each(self, text: str) -> AsyncIterator[Quoted]: ...


@pytest.mark.parametrize(
    ("quote", "more", "occurs"),
    [
        ("the  SKY is\nblue", (), True),
        ("call [phone] now", (), True),
        ("grass is green", ["Sun", "The grass is green."], True),
        ("grass is green", Document.from_bytes(b"The grass is green.", name="a.txt"), True),
        ("the sky is red", (), False),
        (" ", (), False),
        ("Find the evidence", (), False),
        ("nobody", (), False),
        ("zebra", (), False),
    ],
)
async def test_a_quote_must_occur_in_the_arguments(quote, more, occurs):
    quoter, _ = made(Quoter, {"evidence": [quote]}, interceptors=[Redactor(r"555-\d+", "[phone]")])
    call = quoter.find("The sky is blue. Call 555-1234 now.", more)
    if occurs:
        assert await call == Claim([quote])
    else:
        with pytest.raises(StructuredOutputError, match=r"evidence\[0\].*not a quote"):
            await call


async def test_a_stream_never_yields_an_invented_quote():
    quoter, _ = made(Quoter, '["sky", "sea", "blue"]')
    got = []
    with pytest.raises(StructuredOutputError):
        async for quote in quoter.each("The sky is blue."):
            got.append(quote)
    assert got == ["sky"]


def test_a_quoted_field_is_free_outside_a_call():
    class Stored(BaseModel):
        quote: Quoted

    assert Stored(quote="anything").quote == "anything"


class Account(BaseModel):
    token: Private[str]
    parent: "Account | None" = None


@dataclass
class Login:
    token: "Private[str]"


class Tree(BaseModel):
    children: "list[Tree]"


@pytest.mark.parametrize("holder", [Account, list[Login] | None, Page[Account]])
def test_a_private_field_is_refused_as_it_would_be_sent_or_set_by_the_model(holder):
    def find(account: holder) -> str: ...

    @ai_service
    class Wrong(Protocol):
        @operation("Answer.", tools=[find])
        def ask(self, user: holder, tree: Tree, hidden: Private[holder]) -> str: ...

    text = mistake(Wrong)
    assert "'user' has a Private" in text and "'account' has a Private" in text
    assert "'tree'" not in text and "'hidden'" not in text


def test_to_openai_names_what_it_takes():
    with pytest.raises(ConfigurationError, match="a list of Message"):
        to_openai(Message("user", "Hello."))


def test_a_result_that_is_no_json_is_logged_for_the_tools_author(caplog):
    def find() -> object:
        return object()

    @ai_service
    class Shop(Protocol):
        @operation("Answer.", tools=[find])
        def ask(self) -> str: ...

    shop, _ = made(Shop, tool_call("find"), "Sorry.")
    assert shop.ask() == "Sorry."
    assert "tramai.tool_failed" in caplog.text and "cannot be sent as JSON" in caplog.text


Kept = TypeVar("Kept")
Me = TypeAliasType("Me", Private[str])
Hidden = TypeAliasType("Hidden", Private[Kept], type_params=(Kept,))


@pytest.mark.parametrize(
    "hint", [Me, Me | None, Annotated[Me, "who"], Hidden[str], NewType("UserId", Private[str])], ids=repr
)
def test_a_private_under_another_name_is_still_private(hint):
    def whoami(user: hint) -> int:
        return len(user)

    @ai_service
    class Desk(Protocol):
        @operation("Go", tools=[whoami])
        def ask(self, user: hint) -> str: ...

    provider = FakeProvider([tool_call("whoami"), "Done."])
    TramaiEngine(provider).create(Desk).ask("Lovelace")
    assert provider.requests[-1].messages[-1].content == "8"
    assert "Lovelace" not in repr(provider.requests)
    assert not provider.requests[0].tools[0].parameters.get("properties")


def test_a_private_that_a_generic_service_is_given_is_not_sent():
    @ai_service
    class Desk(Protocol[Kept]):
        @operation("Go")
        def ask(self, user: Kept) -> str: ...

    provider = FakeProvider(["Done."])
    TramaiEngine(provider).create(Desk[Private[str]]).ask("Lovelace")
    assert provider.requests[0].messages == [Message("user", "Go")]


@pytest.mark.parametrize("hint", [list[Me], TypeAliasType("Team", list[Private[str]])], ids=repr)
def test_a_private_inside_a_type_is_refused_under_any_name(hint):
    @ai_service
    class Desk(Protocol):
        @operation("Go")
        def ask(self, users: hint) -> str: ...

    with pytest.raises(ConfigurationError, match="inside its type"):
        TramaiEngine(FakeProvider()).create(Desk)


@pytest.mark.parametrize("parts", [{"tool_calls": [{"id": "a"}]}, {"attachments": ["photo.png"]}])
def test_a_history_with_parts_of_the_wrong_kind_names_the_position(parts):
    @ai_service
    class Desk(Protocol):
        @operation("Go")
        def ask(self, history: History) -> str: ...

    with pytest.raises(ConfigurationError, match=r"history\[0\] must have ToolCall objects"):
        TramaiEngine(FakeProvider()).create(Desk).ask([Message("assistant", "", **parts)])


def test_an_alias_of_a_private_whose_type_is_not_imported_is_still_private():
    # As Python 3.12 makes it for `type Me = Private[User]`: the value is worked out when it is first read.
    lazy = type("TypeAliasType", (), {"__value__": property(lambda _: Private[NotImported])})()  # noqa: F821

    @ai_service
    class Desk(Protocol):
        @operation("Go")
        def ask(self, user: lazy) -> str: ...

    provider = FakeProvider(["Done."])
    TramaiEngine(provider).create(Desk).ask("Lovelace")
    assert provider.requests[0].messages == [Message("user", "Go")]

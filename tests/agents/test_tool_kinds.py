import threading
from collections.abc import AsyncIterator, Iterator
from typing import Protocol

import pytest
from pydantic import BaseModel, Field, SecretStr, computed_field

from tests.support.services import KINDS, Desk, Person, ask_by, collect
from tramai import (
    CallEvent,
    ConfigurationError,
    Document,
    Image,
    Message,
    Redactor,
    Reject,
    Result,
    SideEffect,
    Token,
    ToolError,
    TramaiEngine,
    ai_service,
    operation,
    tool,
    with_options,
)
from tramai.testing import FakeProvider, streamed, tool_call
from tramai_memory import MessageWindowChatMemory

ADA = Person(name="Ada", age=36)


@ai_service
class Live(Protocol):
    @operation("Go", validate=lambda value: Reject("Too short.") if len(value) < 2 else None)
    def events(self) -> AsyncIterator[CallEvent[str]]: ...

    @operation("Go")
    def blocking(self) -> Iterator[CallEvent[str]]: ...


@tool(final=True)
def give(value: object) -> object:
    if value is None:
        raise ToolError("Nothing to give.")
    return value


def made(service, tools, *replies, **engine):
    provider = FakeProvider(replies)
    return with_options(TramaiEngine(provider, **engine).create(service), tools=tools), provider


@pytest.mark.parametrize("kind", KINDS)
async def test_a_final_tool_ends_the_turn_once_its_round_is_over(kind):
    memory, ran = MessageWindowChatMemory(), []
    round = [tool_call("give", value="Key sk-1."), tool_call("give", value="Second."), tool_call("note")]
    tools = [give, tool(name="note")(lambda: ran.append(1))]
    desk, provider = made(Desk, tools, round, memory=memory, interceptors=[Redactor("sk-1", "#")])
    assert await ask_by(kind, with_options(desk, conversation_id="c")) == "Key #."
    assert (len(provider.requests), ran) == (1, [1])
    assert memory.load("c")[-1] == Message("assistant", "Key #.")


async def test_a_final_tool_that_fails_or_is_not_valid_lets_the_model_go_on():
    tries = [None, {"name": "Ada"}, ADA.model_dump_json(), ADA]
    desk, provider = made(Desk, [give], *[tool_call("give", value=each) for each in tries])
    assert await desk.person("Who?") == ADA
    told = [each for each in provider.requests[-1].messages if each.role == "tool"]
    assert [each.is_error for each in told] == [True] * 3
    assert "age" in told[1].content


async def test_streams_of_every_kind_give_a_final_tools_result():
    desk, _ = made(Desk, [give], tool_call("give", value=[ADA, ADA]), tool_call("give", value=ADA))
    assert await collect(desk.people("Who?")) == [ADA, ADA]
    assert (await collect(desk.growing("Who?")))[-1].value == ADA
    live, _ = made(
        Live, [give], *[streamed("Wait.", tool_call("give", value=each)) for each in (3, "a", "Hi")]
    )
    events = await collect(live.events())
    assert [each.outcome for each in events if hasattr(each, "outcome")] == ["error", "error", "ok"]
    assert (events[-2], events[-1].value) == (Token("Hi"), "Hi")


async def test_another_services_method_as_a_final_tool_is_a_hand_off():
    expert = TramaiEngine(FakeProvider([ADA])).create(Desk)
    desk, provider = made(Desk, [tool(final=True)(expert.person)], tool_call("person", text="Who?"))
    assert (await desk.person("Who?"), len(provider.requests)) == (ADA, 1)


async def test_the_model_sees_what_a_tool_attaches():
    image = Image.from_bytes(b"\x89PNG\r\n\x1a\n")
    tools = [
        tool(name="photo")(lambda: image),
        tool(name="file")(lambda: ["Found.", Document.from_bytes(b"sk-1", name="a.txt")]),
    ]
    calls = [tool_call("photo"), tool_call("file")]
    desk, provider = made(Desk, tools, calls, "Seen.", interceptors=[Redactor("sk-1", "#")])
    await desk.ask("Look.")
    photo, file = provider.requests[1].messages[-2:]
    assert (photo.attachments, photo.is_error) == ((image,), False)
    assert (file.content, file.attachments[0].data) == ("Found.", b"#")


def test_a_caller_tool_runs_on_the_callers_thread_in_whole_and_streamed_calls():
    threads = []

    @tool(thread="caller", side_effect=SideEffect.READ_ONLY)
    def here() -> None:
        threads.append(threading.get_ident())

    @tool(side_effect=SideEffect.READ_ONLY)
    def elsewhere() -> None: ...

    round = [tool_call(name) for name in ("elsewhere", "here", "here", "elsewhere", "here")]
    with TramaiEngine(FakeProvider([round, "Ok"] * 3)) as engine:
        desk, live = (with_options(engine.create(each), tools=[here, elsewhere]) for each in (Desk, Live))
        assert [desk.say("Go"), *desk.pieces("Go"), list(live.blocking())[-1].value] == ["Ok"] * 3
    assert threads == [threading.get_ident()] * 9


def test_a_caller_tool_is_plain_and_has_no_timeout():
    async def waits() -> None: ...

    with pytest.raises(ConfigurationError, match="takes no timeout"):
        tool(timeout=1)(tool(thread="caller")(lambda: None))
    with pytest.raises(ConfigurationError, match="for a plain function"):
        TramaiEngine(FakeProvider(), tools=[tool(thread="caller")(waits)])
    with pytest.raises(ConfigurationError, match='must be "caller"'):
        tool(thread="main")


class Receipt(BaseModel, extra="forbid"):
    number: int = Field(serialization_alias="No")
    note: str = Field("", serialization_alias="Note")
    margin: int = Field(0, exclude=True)
    token: SecretStr = SecretStr("")

    @computed_field
    def label(self) -> str:
        return f"R-{self.number}"


class Refund(Receipt):
    pass


RECEIPT = Receipt(number=7, note="Paid.", margin=3, token="hush-hush")


def handed_over(hint, result, *replies, **engine):
    @ai_service
    class Till(Protocol):
        @operation("Go", tools=[tool(name="give", final=True)(lambda: result)])
        def ask(self) -> Result[hint]: ...

    return TramaiEngine(FakeProvider([tool_call("give"), *replies]), **engine).create(Till).ask()


@pytest.mark.parametrize(
    ("hint", "result"),
    [
        (Receipt, RECEIPT),
        (Receipt | None, RECEIPT),
        (list[Receipt], [RECEIPT]),
        (Receipt | Refund, Refund(number=1)),
    ],
)
def test_a_final_tools_model_loses_nothing_that_its_json_renames_or_hides(hint, result):
    answer = handed_over(hint, result)
    assert answer.value == result
    assert "hush-hush" not in repr(answer.report.messages)


def test_a_final_tools_model_is_still_validated_and_intercepted():
    assert handed_over(Person, Person.model_construct(name="Ada"), ADA).value == ADA
    assert handed_over(Person, ADA, interceptors=[Redactor("Ada", "#")]).value.name == "#"

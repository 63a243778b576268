import asyncio
import copy
import dataclasses
import pickle
from collections.abc import Iterator
from itertools import groupby
from typing import Protocol

import pytest

from tests.support.clock import timed_engine, virtual_time
from tests.support.services import Desk, Person, Recorder, collect
from tramai import (
    CallEvent,
    CallFinished,
    Citation,
    ConfigurationError,
    Message,
    ModelResponse,
    Partial,
    Price,
    ProviderError,
    Reasoning,
    Redactor,
    Retracted,
    SideEffect,
    Stream,
    StructuredOutputError,
    Token,
    ToolFinished,
    ToolStarted,
    TramaiEngine,
    Usage,
    ai_service,
    operation,
    tool,
    with_options,
)
from tramai.testing import FakeProvider, ReplayProvider, streamed, tool_call
from tramai_memory import MessageWindowChatMemory

DOWN = ProviderError("Gone: sk-1.", status=503)


@ai_service
class Live(Protocol):
    @operation("{{ text }}")
    def chat(self, text: str) -> Stream[CallEvent[str]]: ...

    @operation("{{ text }}")
    def blocking(self, text: str) -> Iterator[CallEvent[str]]: ...

    @operation("{{ text }}", max_repairs=1)
    def person(self, text: str) -> Stream[CallEvent[Person]]: ...


def live(*replies, make=TramaiEngine, tools=(), **engine):
    provider = FakeProvider(replies)
    return with_options(make(provider, **engine).create(Live), tools=tools), provider


def kinds(events):
    return [kind.__name__ for kind, _ in groupby(events, type)]


def text_of(events, kind=Token):
    return "".join(each.text for each in events if isinstance(each, kind))


def look(number: int) -> str:
    return f"Order {number} is at sk-1."


@pytest.mark.parametrize("blocking", [False, True])
async def test_events_come_in_the_order_that_things_happen(blocking):
    first = streamed(Reasoning("Hm."), "One moment.", tool_call("look", number=7), tool_call("nope"))
    service, provider = live(first, streamed("It is ", "there."), tools=[look])
    if blocking:
        events = await asyncio.to_thread(lambda: list(service.blocking("Where?")))
    else:
        events = await collect(service.chat("Where?"))
    assert kinds(events) == ["Reasoning", "Token", "ToolStarted", "ToolFinished", "Token", "CallFinished"]
    assert [(e.call.name, e.outcome) for e in events if isinstance(e, ToolFinished)] == [
        ("look", "ok"),
        ("nope", "unknown"),
    ]
    assert text_of(events[-3:]) == events[-1].value == "It is there."
    assert [each.role for each in events[-1].report.messages] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "assistant",
    ]
    assert provider.requests[0].show_reasoning


async def test_each_tool_finishes_as_it_ends_and_the_model_gets_them_in_order():
    fast_was_seen = asyncio.Event()

    @tool(side_effect=SideEffect.READ_ONLY)
    async def wait(slow: bool) -> bool:
        if slow:
            await fast_was_seen.wait()
        return slow

    service, provider = live(
        [tool_call("wait", slow=True), tool_call("wait", slow=False)], "Ok", tools=[wait]
    )
    results = []
    async for event in service.chat("Go"):
        if isinstance(event, ToolFinished):
            results.append(event.result)
            fast_was_seen.set()
    assert results == ["false", "true"]
    assert [each.content for each in provider.requests[1].messages[-2:]] == ["true", "false"]


async def test_closing_the_stream_at_a_tools_start_keeps_it_from_running():
    ran = []
    service, _ = live(tool_call("pay"), tools=[tool(name="pay")(lambda: ran.append(1))])
    async with service.chat("Go") as events:
        assert isinstance(await anext(events), ToolStarted)
        await asyncio.sleep(0.01)
    assert ran == []


@virtual_time
async def test_a_reply_that_breaks_off_is_retracted_and_asked_for_again():
    service, _ = live(
        DOWN, streamed("Half ", DOWN), streamed(Reasoning("Hm"), DOWN), "Whole.", make=timed_engine
    )
    events = await collect(service.chat("Go"))
    assert kinds(events) == ["Token", "Retracted", "Reasoning", "Retracted", "Token", "CallFinished"]
    assert "sk-1" not in repr(events[:-1])
    assert events[-1].report.attempts == 4


@virtual_time
async def test_nothing_is_retracted_where_no_reply_follows():
    service, _ = live(streamed("Half ", ProviderError("No.", status=400)), make=timed_engine)
    events = []
    with pytest.raises(ProviderError):
        async for event in service.chat("Go"):
            events.append(event)
    assert events == [Token("Half ")]


async def test_reasoning_that_was_shown_is_charged_if_its_reply_breaks_off():
    service, _ = live(streamed(Reasoning("word " * 400), ProviderError("No.", status=400)))
    with pytest.raises(ProviderError) as raised:
        await collect(service.chat("Go"))
    assert raised.value.report.usage.output_tokens >= 400


async def test_an_invalid_answer_is_retracted_and_repaired():
    service, _ = live('{"name": "Bo", "age": "old"}', '{"name": "Ada", "age": 36}')
    events = await collect(service.person("Who?"))
    [place] = [n for n, each in enumerate(events) if isinstance(each, Retracted)]
    assert "age" in events[place].reason
    assert "Bo" not in repr([each for each in events[place:] if isinstance(each, Partial)])
    ada = Person(name="Ada", age=36)
    assert (events[-2], events[-1].value) == (Partial(ada.model_dump(), ada), ada)
    with pytest.raises(StructuredOutputError):
        await collect(live("no", "no")[0].person("Who?"))


async def test_redaction_covers_reasoning_split_across_pieces_and_tool_results():
    memory, pieces = MessageWindowChatMemory(), [Reasoning(letter) for letter in "Use sk-1 now"]
    replies = streamed(*pieces, "Wait.", tool_call("look", number=7)), streamed("s", "k-1", Reasoning("Done"))
    service, _ = live(*replies, tools=[look], interceptors=[Redactor("sk-1", "[key]")], memory=memory)
    events = await collect(with_options(service, conversation_id="c").chat("Go"))
    assert kinds(events)[:4] == ["Reasoning", "Token", "ToolStarted", "ToolFinished"]
    assert text_of(events, Reasoning) == "Use [key] nowDone"
    assert events[-1].value == "[key]"
    assert "sk-1" not in repr(events)
    assert "Use" not in repr(memory.load("c"))


async def test_tokens_add_up_to_the_answer_that_an_interceptor_changed_at_the_end():
    class Signs:
        async def intercept_stream(self, context, pieces):
            async for piece in pieces:
                yield piece

        def intercept_response(self, context, response):
            return dataclasses.replace(response, content=f"{response.content} Bye.")

    events = await collect(live("Hi.", interceptors=[Signs()])[0].chat("Go"))
    assert kinds(events) == ["Token", "Retracted", "Token", "CallFinished"]
    assert events[2].text == events[3].value == "Hi. Bye."


async def test_other_streams_neither_ask_for_reasoning_nor_yield_it():
    provider = FakeProvider([streamed(Reasoning("Hm."), "Hi.")] * 2)
    desk = TramaiEngine(provider).create(Desk)
    assert (await collect(desk.stream("Go")), await desk.ask("Go")) == (["Hi."], "Hi.")
    assert not any(each.show_reasoning for each in provider.requests)


async def test_a_recording_gives_reasoning_back(tmp_path):
    source, runs = FakeProvider([streamed(Reasoning("Hm."), "Hi.")]), []
    for record_from in (source, None):
        async with TramaiEngine(
            ReplayProvider(tmp_path / "r.json", record_from=record_from), model="m"
        ) as engine:
            runs.append((await collect(engine.create(Live).chat("Go")))[:-1])
    assert runs == [[Reasoning("Hm."), Token("Hi.")]] * 2


def test_events_are_declared_whole_and_only_in_a_stream():
    @ai_service
    class Wrong(Protocol):
        @operation("Hi")
        def whole(self) -> CallEvent[str]: ...

        @operation("Hi")
        def some(self) -> Stream[Token | CallFinished[str]]: ...

    with pytest.raises(ConfigurationError, match=r"(?s)whole: .*cannot be returned.*some: .*every kind"):
        TramaiEngine(FakeProvider()).create(Wrong)


async def test_a_report_names_its_call_and_keeps_text_out_of_its_fields():
    source, recorder = Citation("https://example.com", "Title", "Cited"), Recorder()
    reply = ModelResponse("Secret.", request_id="req_1", model="m-2026", citations=[source, source])
    desk = TramaiEngine(FakeProvider([reply]), observers=[recorder]).create(Desk)
    report = (await desk.reported("Hi")).report
    assert (report.call_id, report.request_id, report.model) == (
        recorder.contexts[0].call_id,
        "req_1",
        "m-2026",
    )
    assert report.messages == [Message("user", "Hi"), Message("assistant", "Secret.")]
    assert report.citations == [source]
    for form in (repr(report), repr(dataclasses.asdict(report)), repr(pickle.dumps(report))):
        assert "Secret" not in form and "Cited" not in form
    assert pickle.loads(pickle.dumps(report)) == copy.copy(report) == report


async def test_totals_include_the_calls_made_inside_tools():
    def reply(text="", *calls):
        return ModelResponse(text, calls, finish_reason="tool_calls" if calls else "stop", usage=Usage(10, 1))

    replies = [
        reply("", tool_call("ask", text="a")),
        reply("", tool_call("say", text="b")),
        *[reply("Ok")] * 3,
    ]
    async with TramaiEngine(
        FakeProvider(replies), model="m", prices={"m": Price(input=1e6, output=0)}
    ) as engine:
        desk = engine.create(Desk)
        report = (
            await with_options(desk, tools=[with_options(desk, tools=[desk.say]).ask]).reported("Go")
        ).report
    assert (report.usage, report.cost) == (Usage(20, 2), 20)
    assert (report.total_usage, report.total_cost) == (Usage(50, 5), 50)

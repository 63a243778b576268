from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Literal, Protocol, TypedDict

import pytest
from pydantic import BaseModel, field_validator

from tests.support.services import Desk, Person
from tramai import (
    ModelResponse,
    RefusalError,
    Result,
    StructuredOutputError,
    TramaiEngine,
    TruncatedOutputError,
    Usage,
    ai_service,
    operation,
    with_options,
)
from tramai.testing import FakeProvider


class Mood(enum.Enum):
    GLAD = "glad"


@dataclass
class Point:
    x: int


class Row(TypedDict):
    key: str


def returning(annotation):
    def get(self): ...

    get.__annotations__["return"] = annotation

    @ai_service
    class Service(Protocol):
        run = operation("Go.")(get)

    return Service


@pytest.mark.parametrize(
    ("annotation", "reply", "value"),
    [
        (str, "<think>hm</think>text", "text"),
        (None, "", None),
        (int, "4", 4),
        (float, "4.5", 4.5),
        (bool, "true", True),
        (Mood, '"glad"', Mood.GLAD),
        (Literal["a", "b"], '"b"', "b"),
        (Point, Point(1), Point(1)),
        (Row, {"key": "k"}, {"key": "k"}),
        (list[Person], [{"name": "A", "age": 1}], [Person(name="A", age=1)]),
        (Person | Point, {"x": 2}, Point(2)),
        (Person | None, "null", None),
        (dict[str, int], {"a": 1}, {"a": 1}),
    ],
)
def test_a_reply_becomes_the_declared_type(annotation, reply, value):
    with TramaiEngine(FakeProvider([reply])) as engine:
        assert engine.create(returning(annotation)).run() == value


def test_types_defined_in_a_function_resolve_after_it_has_returned():
    def define():
        @dataclass
        class Inner:
            n: int

        @dataclass
        class Outer:
            inner: Inner

        @ai_service
        class Service(Protocol):
            @operation("Go.")
            def run(self) -> list[Outer]: ...

        return Service

    with TramaiEngine(FakeProvider(['[{"inner": {"n": 1}}]'])) as engine:
        assert engine.create(define()).run()[0].inner.n == 1


def test_a_result_reports_on_every_attempt():
    replies = [ModelResponse("many", usage=Usage(10, 1)), ModelResponse("3", usage=Usage(20, 2))]
    with TramaiEngine(FakeProvider(replies), model="m") as engine:
        result = engine.create(returning(Result[int])).run()
    report = result.report
    assert (result.value, report.usage, report.attempts, report.route) == (3, Usage(30, 3), 2, "fake:m")
    assert (report.finish_reason, report.cached, report.error, report.cost) == ("stop", False, None, None)


def test_the_model_is_shown_its_reply_and_the_users_own_validation_error():
    class Even(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def even(cls, n):
            if n % 2:
                raise ValueError("must be even")
            return n

    provider = FakeProvider(['{"n": 1}', '{"n": 2}'])
    with TramaiEngine(provider) as engine:
        assert engine.create(returning(Even)).run().n == 2
    *_, reply, correction = provider.requests[1].messages
    assert (reply.role, reply.content) == ("assistant", '{"n": 1}')
    assert "must be even" in correction.content


async def test_a_provider_with_no_schema_mode_gets_the_schema_in_the_prompt():
    provider = FakeProvider([Person(name="A", age=1)])
    await TramaiEngine(provider).create(Desk).person("Who?")
    assert '"age"' in provider.requests[0].messages[0].content
    assert not provider.requests[0].output_schema.native


@pytest.mark.parametrize("repairs", [0, 2])
async def test_repairs_end_at_the_limit(repairs):
    desk = with_options(TramaiEngine(FakeProvider(lambda _: "no")).create(Desk), max_repairs=repairs)
    with pytest.raises(StructuredOutputError) as caught:
        await desk.person("Who?")
    assert (caught.value.raw, caught.value.attempts) == ("no", repairs + 1)
    assert caught.value.report.attempts == repairs + 1


async def test_an_empty_text_is_asked_for_again_without_an_empty_message():
    provider = FakeProvider([" \n", "Hello"])
    assert await TramaiEngine(provider).create(Desk).ask("Hi") == "Hello"
    assert [message.role for message in provider.requests[1].messages] == ["user", "user"]


async def test_a_cut_reply_is_an_error_even_if_it_parses():
    text = '{"name": "A", "age": 1}'
    with pytest.raises(TruncatedOutputError) as caught:
        await (
            TramaiEngine(FakeProvider([ModelResponse(text, finish_reason="length")])).create(Desk).person("?")
        )
    assert caught.value.partial == text


async def test_a_refusal_is_an_error():
    with pytest.raises(RefusalError, match="Not that"):
        await (
            TramaiEngine(FakeProvider([ModelResponse("Not that.", finish_reason="refusal")]))
            .create(Desk)
            .ask("?")
        )


async def test_the_users_own_parser_replaces_the_built_in_one():
    class Commas:
        def schema(self, type):
            return {"description": "name,age"}

        def parse(self, text, type):
            name, age = text.split(",")
            return type(name=name, age=age)

    provider = FakeProvider(["A", "A,4"])
    assert (await TramaiEngine(provider, structured_output=Commas()).create(Desk).person("?")).age == 4
    assert "name,age" in provider.requests[0].messages[0].content


async def test_running_out_of_fake_replies_is_an_assertion_error():
    with pytest.raises(AssertionError, match="no reply left"):
        await TramaiEngine(FakeProvider([])).create(Desk).ask("Hi")

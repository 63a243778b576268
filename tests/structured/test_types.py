from __future__ import annotations

import dataclasses
import datetime
import typing
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NotRequired, TypeVar

import pytest
from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    field_validator,
)

from tramai_structured import ParseError, parse, schema
from tramai_structured.reader import Reader

T = TypeVar("T")


class Leaf(typing.TypedDict):
    size: int
    note: NotRequired[str]


class Tree(typing.TypedDict, Generic[T]):
    leaves: list[T]


class Chain(typing.TypedDict, total=False):
    next: Chain


def test_typing_typed_dicts_are_read_nested_generic_and_recursive():
    assert parse('{"leaves": [{"size": "1"}]}', Tree[Leaf]) == {"leaves": [{"size": 1}]}
    assert parse('{"next": {"next": {}}}', Chain) == {"next": {"next": {}}}
    with pytest.raises(ParseError, match="size: Field required"):
        parse('[{"note": "x"}]', list[Leaf])


def test_local_types_resolve_through_the_namespace():
    class Needle(typing.TypedDict):
        colour: str

    @dataclasses.dataclass
    class Twig:
        leaf: Needle

    class Branch(BaseModel):
        twig: Twig
        bud: Bud

    class Bud(BaseModel):
        open: bool

    reader = Reader(list[Branch], locals())
    (branch,) = reader.parse('[{"twig": {"leaf": {"colour": "red"}}, "bud": {"open": true}}]')
    assert branch.twig == Twig({"colour": "red"})


def test_an_unusable_type_is_a_type_error_with_the_fix():
    class Opaque:
        pass

    @dataclasses.dataclass
    class Holder:
        held: Opaque

    for tp in (Opaque, typing.Callable[[], int], 3):
        with pytest.raises(TypeError, match="Use a pydantic model"):
            schema(tp)
    with pytest.raises(TypeError, match="'Opaque', which is not defined"):
        schema(Holder)


def test_types_that_compare_equal_are_kept_apart():
    assert [o["type"] for o in schema(list[int | str])["items"]["anyOf"]] == ["integer", "string"]
    assert [o["type"] for o in schema(list[str | int])["items"]["anyOf"]] == ["string", "integer"]
    assert parse("1", Literal[1]) is not True
    assert parse("true", Literal[True]) is True
    assert parse("3", Annotated[int, {"unhashable": []}]) == 3


def test_a_schema_may_be_changed_by_its_caller():
    schema(int).clear()
    assert schema(int) == {"type": "integer"}


def test_a_strict_model_is_mended_but_stays_strict():
    class Strict(BaseModel):
        model_config = ConfigDict(strict=True)
        day: datetime.date
        pair: tuple[int, int]
        price: Decimal

    value = parse("{day: '2025-01-02', pair: [1, 2], price: 1.10}", Strict)
    assert (value.day.day, value.pair, str(value.price)) == (2, (1, 2), "1.10")
    with pytest.raises(ParseError, match="pair"):
        parse("{day: '2025-01-02', pair: ['1', 2], price: 1}", Strict)


@pytest.mark.parametrize("key", ["qty", "count", "amount"])
def test_a_field_is_found_under_each_of_its_names(key):
    class Line(BaseModel):
        amount: int = Field(0, validation_alias=AliasChoices("qty", "count"))

    assert parse(f'{{"{key}": 2}}', Line).amount == 2
    with pytest.raises(ParseError):
        parse(f'{{"{key}": true}}', Line)


@pytest.mark.parametrize("dress", ["%s", "Here: %s"])
def test_validators_run_once_and_their_message_is_the_correction(dress):
    seen = []

    class Order(BaseModel):
        tags: Annotated[list[str], BeforeValidator(lambda text: text.split(","))]

        @field_validator("tags")
        @classmethod
        def few(cls, tags):
            seen.append(tags)
            if len(tags) > 2:
                raise ValueError("two tags at most")
            return tags

    assert parse(dress % '{"tags": "a,b"}', Order).tags == ["a", "b"]
    assert len(seen) == 1
    with pytest.raises(ParseError, match=r"tags: .*two tags at most"):
        parse(dress % '{"tags": "a,b,c"}', Order)


def test_a_schema_that_comes_as_data_is_a_type():
    given = {
        "type": "object",
        "properties": {"n": {"$ref": "#/$defs/N"}, "more": {"type": ["string", "null"]}},
        "required": ["n"],
        "$defs": {"N": {"type": "integer"}},
    }

    class Given:
        def __get_pydantic_json_schema__(self, core_schema, handler):
            return given

    before = repr(given)
    reader = Reader(Annotated[Any, PlainValidator(lambda data: data), Given()])
    assert reader.schema == given
    assert repr(given) == before
    assert reader.parse("Here: {n: 1, more: None}") == {"n": 1, "more": None}

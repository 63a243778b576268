import datetime
import json
from decimal import Decimal
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model

from tests.structured.models import Address, People, Person, Sentiment
from tramai_structured import ParseError, schema
from tramai_structured.reader import Reader
from tramai_structured.strict import strict_form


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: int | None = 1


class Home(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(min_length=2, max_length=500)
    address: Address = Field(description="Where it is")
    code: str = Field(alias="postCode", pattern=r"^\d{4}$", max_length=4)
    rent: Decimal = Field(Decimal("1.50"), gt=0)
    since: datetime.date
    mood: Sentiment = Sentiment.NEUTRAL


class Node(BaseModel):
    children: list["Node"] = []


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str


HOME = {
    "pets": [{"kind": "cat", "lives": None}, {"kind": "dog", "lives": None}],
    "address": {"street": "a", "city": "b"},
    "postCode": "1234",
    "rent": None,
    "since": "2025-01-02",
    "mood": None,
}


def nodes(node):
    yield node
    children = [*node.get("properties", {}).values(), *node.get("$defs", {}).values(), *node.get("anyOf", ())]
    for child in children + ([node["items"]] if "items" in node else []):
        yield from nodes(child)


@pytest.mark.parametrize(
    "tp", [Home, People, int, Sentiment, Cat | Dog, Person | None, Literal[1, "a", None]]
)
@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
def test_a_form_keeps_the_vendor_s_rules(tp, dialect):
    original = schema(tp)
    sent = strict_form(original, dialect).schema
    assert original == schema(tp)
    jsonschema.Draft202012Validator.check_schema(sent)
    assert sent["type"] == "object"
    refused = {"oneOf", "allOf", "discriminator", "minLength", "maxLength", "uniqueItems"}
    refused |= {"default"} if dialect == "openai" else {"exclusiveMinimum", "maxItems", "minItems"}
    for node in nodes(sent):
        assert not node.keys() & refused
        assert "$ref" not in node or len(node) == 1
        assert len(node.keys() & {"type", "anyOf", "$ref"}) == 1
        if node.get("type") == "object":
            assert node["additionalProperties"] is False
            assert dialect == "anthropic" or node["required"] == list(node["properties"])


def test_null_gives_the_default_only_where_the_field_takes_no_null():
    reader = Reader(Home)
    form = strict_form(reader.schema, "openai")
    jsonschema.validate(HOME, form.schema)
    home = reader.parse(json.dumps(HOME), form)
    assert [pet.lives for pet in home.pets] == [9, None]
    assert (home.rent, home.mood) == (Decimal("1.50"), Sentiment.NEUTRAL)
    assert Home.model_validate_json(form.restore(json.dumps(HOME))) == home
    with pytest.raises(ParseError):
        reader.parse(json.dumps(HOME))


def test_a_refused_constraint_is_described_and_still_checked():
    reader = Reader(Annotated[int, Field(ge=1)])
    form = strict_form(reader.schema, "anthropic")
    assert form.schema["properties"]["value"] == {"type": "integer", "description": "(minimum: 1)"}
    assert reader.parse('{"value": 2}', form) == reader.parse("2", form) == 2
    with pytest.raises(ParseError, match="greater than or equal to 1"):
        reader.parse('{"value": 0}', form)


def test_the_wrapper_is_never_mistaken_for_a_field():
    box = create_model("Box", value=(int, ...))
    reader = Reader(box | int)
    form = strict_form(reader.schema, "openai")
    assert reader.parse('{"value": 3}', form) == box(value=3)
    assert reader.parse(json.dumps({form.key: 3}), form) == 3


def test_restore_keeps_digits_and_leaves_other_text_alone():
    form = strict_form(schema(list[Decimal]), "openai")
    assert form.restore('{"value": [1.10]}') == "[1.10]"
    assert form.restore("Sorry.") == "Sorry."


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
@pytest.mark.parametrize("tp", [dict[str, int], list[dict], Any, list[Any], Open, tuple[int, str]])
def test_a_type_that_would_lose_values_has_no_form(tp, dialect):
    assert strict_form(schema(tp), dialect) is None


def test_a_union_that_only_its_defaulted_fields_tell_apart_has_no_openai_form():
    union = create_model("A", a=(int, 1)) | create_model("B", b=(int, 2))
    assert strict_form(schema(union), "openai") is None


def test_each_vendor_s_limits_apply():
    deep = int
    for _ in range(10):
        deep = list[deep]
    wide = create_model("Wide", **{f"f{n}": (int, 0) for n in range(25)})
    for tp, fits in {
        Node: "openai",
        wide: "openai",
        deep: "anthropic",
        Literal[*range(1001)]: "anthropic",
    }.items():
        assert [d for d in ("openai", "anthropic") if strict_form(schema(tp), d)] == [fits]


def test_a_grammar_leaves_out_what_llama_cpp_cannot_convert():
    sent = strict_form(schema(Home), "grammar").schema
    assert not any("pattern" in node or node.get("maxItems") for node in nodes(sent))
    assert strict_form(schema(Annotated[str, Field(pattern="^[A-Z]{3}$")]), "grammar").schema["pattern"]
    jsonschema.validate({"a": [1]}, strict_form(schema(dict[str, Any]), "grammar").schema)

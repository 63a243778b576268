import datetime
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, TypeAdapter

from tramai_structured.strict import strict_form

SUPPORTED = """$defs $ref type format title description enum items prefixItems minItems maxItems minimum
    maximum anyOf properties additionalProperties required""".split()  # noqa: SIM905


class Line(BaseModel):
    kind: Literal["part"]
    count: Annotated[int, Field(gt=0)]
    code: Annotated[str, Field(pattern="^[A-Z]+$")] = "A"
    sure: Literal[True] = True


class Order(BaseModel):
    first: Line = Field(description="The main line.")
    others: dict[str, Line]
    place: tuple[float, float]
    day: datetime.date | None = None


class Folder(BaseModel):
    children: list["Folder"] = []


class Chain(BaseModel):
    next: "Chain | None"


def form_of(type):
    return strict_form(TypeAdapter(type).json_schema(), "gemini")


def nodes(schema):
    yield schema
    children = [*schema.get("anyOf", ()), *schema.get("prefixItems", ()), schema.get("items")]
    children += [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for child in [*children, schema.get("additionalProperties")]:
        if isinstance(child, dict):
            yield from nodes(child)


@pytest.mark.parametrize("type", [Order, Folder, list[Line], Literal["a", 1, None]])
def test_only_keywords_that_gemini_knows_are_sent_and_none_stands_beside_a_reference(type):
    for node in nodes(form_of(type).schema):
        assert node.keys() <= set(SUPPORTED)
        assert "$ref" not in node or len(node) == 1


def test_what_is_left_out_is_said_in_the_description():
    line = form_of(Order).schema["$defs"]["Line"]["properties"]
    assert line["kind"]["enum"] == ["part"]
    assert ("exclusiveMinimum: 0" in line["count"]["description"], "enum" in line["sure"]) == (True, False)


def test_recursion_through_a_required_property_goes_in_the_prompt():
    assert form_of(Chain) is None

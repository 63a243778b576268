from __future__ import annotations

import datetime
import functools
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import Field

from tests.support.services import Desk
from tramai import ConfigurationError, ConversationId, ToolContext, TramaiEngine, tool
from tramai.testing import FakeProvider
from tramai.tools.docstrings import read_docstring
from tramai.tools.functions import function_tool
from tramai.tools.names import by_wire_name

CONTEXT = ToolContext("Shop", "ask", namespace="acme")


async def call(made, arguments):
    return await made.run(made.read(arguments), CONTEXT)


@pytest.mark.parametrize(
    "parameters",
    [
        "Args:\n    id (int): The order's\n        number: digits.\n    x: no\n\nReturns:\n    id: no",
        "Parameters\n----------\nid : int\n    The order's\n    number: digits.\n\nReturns\n-------\nid : no",
        ":param int id: The order's\n    number: digits.\n:type id: int\n:returns: no",
    ],
    ids=["Google", "NumPy", "Sphinx"],
)
def test_a_docstring_describes_the_tool_and_its_parameters(parameters):
    summary, described = read_docstring(f"\nFind an order.\n\nIt is quick.\n\n{parameters}", ["id"])
    assert (summary, described) == ("Find an order.\n\nIt is quick.", {"id": "The order's number: digits."})


async def test_the_signature_gives_the_schema_and_the_values():
    @dataclass
    class Span:
        start: datetime.date

    def find(
        span: Span, /, context: ToolContext, limit: Annotated[int, Field(gt=0)] = 5, schema: str = Field("s")
    ):
        """Find orders.

        Args:
            limit: How many.
        """
        return span.start.year, context.namespace, limit, schema

    made = function_tool(find)
    assert (made.name, made.description, made.parameters["required"]) == ("find", "Find orders.", ["span"])
    assert list(made.parameters["properties"]) == ["span", "limit", "schema"]
    assert (
        made.parameters["properties"]["limit"].items() >= {"description": "How many.", "default": 5}.items()
    )
    assert await call(made, '{"span": {"start": "2026-01-02"}}') == (2026, "acme", 5, "s")
    for wrong in ('"limit": 0', '"limit": true', '"context": {}', '"limt": 2'):
        with pytest.raises(ValueError, match=wrong.split('"')[1]):
            made.read(f'{{"span": {{"start": "2026-01-02"}}, {wrong}}}')


async def test_methods_partials_and_callable_objects_are_tools():
    class Shop:
        def stock(self, item: str, tenant: str = "") -> str:
            return f"{item} {tenant}"

        async def __call__(self, item: str) -> str:
            return item

    bound = function_tool(functools.partial(Shop().stock, tenant="acme"))
    assert (bound.name, list(bound.parameters["properties"])) == ("stock", ["item"])
    assert await call(bound, '{"item": "tea"}') == "tea acme"
    assert function_tool(tool(name="left")(Shop().stock)).name == "left"
    assert await call(function_tool(Shop()), '{"item": "tea"}') == "tea"


async def test_a_given_schema_validates_the_arguments():
    schema = {
        "type": "object",
        "properties": {"size": {"$ref": "#/$defs/size"}},
        "required": ["size"],
        "$defs": {"size": {"enum": ["S", "M"]}},
    }
    made = function_tool(lambda **given: given, name="pick", description="Pick.", schema=schema)
    assert (made.parameters, await call(made, '{"size": "M"}')) == (schema, {"size": "M"})
    with pytest.raises(ValueError, match="size"):
        made.read('{"size": "XL"}')


async def test_a_tool_with_no_parameters_takes_an_empty_object():
    assert await call(function_tool(lambda: 1, name="one"), "{}") == 1
    assert await call(function_tool(lambda: 1, name="one", schema={"type": "object"}), "{}") == 1


def untyped(x): ...


def chosen(who: ConversationId): ...


@pytest.mark.parametrize(
    ("function", "schema", "words"),
    [
        (untyped, None, "'x' has no type"),
        (chosen, None, "must not choose"),
        (lambda: 1, None, "needs a name"),
        (TramaiEngine(FakeProvider()).create(Desk).stream, None, "whole result"),
        (untyped, {"type": "string"}, '"object"'),
        (untyped, {"type": "object", "required": "x"}, "not valid at"),
        (untyped, {"type": "object", "$ref": "other.json"}, "Nothing is fetched"),
        (untyped, functools.reduce(lambda s, _: {"type": "object", "not": s}, range(5000), {}), "64 levels"),
    ],
    ids=range(8),
)
def test_what_cannot_be_a_tool_says_why(function, schema, words):
    with pytest.raises(ConfigurationError, match=words):
        TramaiEngine(FakeProvider()).tools.register(function, schema=schema)


def test_names_that_vendors_refuse_are_mapped_apart():
    names = ["a.b", "a_b", "a/b", "files.read", "x" * 99, "x" * 100]
    tools = [function_tool(lambda: 1, name=name) for name in names]
    mapped = by_wire_name(tools)
    assert mapped == by_wire_name(tools[::-1])
    assert len(mapped) == len(names)
    assert (mapped["a_b"].name, mapped["files_read"].name) == ("a_b", "files.read")
    assert all(name.isidentifier() and len(name) <= 64 for name in mapped)

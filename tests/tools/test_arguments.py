"""What reaches a tool, and what the model is told of its parameters and its result."""

import dataclasses
import datetime
import enum
import json
import random
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from tests.support.services import Desk
from tramai import ConfigurationError, Image, ToolContext, ToolError, TramaiEngine, with_options
from tramai.testing import FakeProvider, tool_call
from tramai.tools.docstrings import read_docstring
from tramai.tools.functions import function_tool
from tramai_structured.given.references import subschemas
from tramai_structured.given.tools import for_tool

TEXT = {"type": "string"}
ROW = {"type": "object", "properties": {"id": TEXT, "level": TEXT}}
POINT = {"type": "object", "properties": {"x": {"type": "number"}}, "required": ["x"]}


@pytest.fixture
def jsonschema():
    pytest.importorskip("regress")
    return pytest.importorskip("jsonschema")


def reading(schema, function=lambda **_: None):
    read = function_tool(function, name="t", schema=schema).read
    return lambda arguments: read(arguments if isinstance(arguments, str) else json.dumps(arguments))


def told(function, **arguments):
    provider = FakeProvider([tool_call(function.__name__, **arguments), "Done."])
    with TramaiEngine(provider) as engine:
        with_options(engine.create(Desk), tools=[function]).say("Go.")
    return provider.requests[-1].messages[-1]


@pytest.mark.parametrize(
    "row", [{"_id": "a"}, {"ID": "a"}, {"error": "full"}, {"id": "a", "Id": "b"}, {"$ref": "#"}, {"n": 1.0}]
)
def test_unlisted_keys_stay_even_where_another_argument_is_mended(jsonschema, row):
    read = reading({"type": "object", "properties": {"row": ROW, "mode": {"enum": ["add"]}}})
    assert (
        read({"row": row, "mode": "add"}) == read({"row": row, "mode": "Add"}) == {"row": row, "mode": "add"}
    )


def test_a_misspelt_key_is_mended_where_the_call_cannot_work_as_it_is(jsonschema):
    schema = {"type": "object", "properties": {"user_name": TEXT}}
    for read in (
        reading(schema | {"required": ["user_name"]}),
        reading(schema | {"additionalProperties": False}),
        reading(schema, lambda user_name=None: None),
    ):
        assert read("{userName: 'Ada',}") == {"user_name": "Ada"}


def test_a_typed_parameter_takes_no_private_key_for_a_field_and_no_key_for_an_error():
    class Row(BaseModel):
        id: str | None = None
        log_level: str = ""

    def save(row: Row): ...

    read = function_tool(save).read
    assert read('{"row": {"_id": "a", "logLevel": "warn", "error": "full"}}') == {
        "row": Row(log_level="warn")
    }


def test_null_means_the_default_unless_the_type_takes_none():
    def recent(limit: int = 10, before: int | None = 5, *, order: str):
        return [limit, before]

    assert told(recent, limit=None, before=None, order="up").content == "[10,null]"
    assert told(recent, order=None).is_error


def test_star_args_are_a_list_that_follows_the_other_arguments():
    def join(context: ToolContext, first: str = "a", *days: datetime.date, glue: str = "+"):
        """Join.

        Args:
            *days: The days.
        """
        return glue.join([context.method, first, *(str(day.year) for day in days)])

    assert function_tool(join).parameters["properties"]["days"]["description"] == "The days."
    assert told(join, days=["2026-01-02", "2027-01-02"]).content == "say+a+2026+2027"
    assert told(join, first="b").content == "say+b"
    assert function_tool(lambda *args, **kwargs: None, name="wrapper").parameters["properties"] == {}


def test_annotated_text_describes_a_parameter():
    def find(
        a: Annotated[str, "A"], b: Annotated[int, "B"] | None, c: Annotated[str, "no", Field(description="C")]
    ): ...

    assert [each["description"] for each in function_tool(find).parameters["properties"].values()] == list(
        "ABC"
    )


@pytest.mark.parametrize(
    ("parameters", "rest"),
    [
        ("Args:\n    id: The number.\n    not an entry", "Warning:\n    Ask first."),
        ("Args:\n    id: The number.\n\nReturns:\n    Nothing.", "Ask first."),
        ("Parameters\n----------\nid, other : int\n    The number.", "Notes\n-----\nAsk first."),
        (":param id: The number.\n:raises KeyError: Never.", ".. warning:: Ask first."),
    ],
)
def test_a_docstring_keeps_what_follows_its_parameters(parameters, rest):
    docstring = f"Refund.\n\n{parameters}\n\n{rest}"
    assert read_docstring(docstring, ["id"]) == (f"Refund.\n\n{rest}", {"id": "The number."})


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "properties": {"a b": POINT, "end": {"$ref": "#/properties/a%20b"}}},
        {"properties": {"a": {"anyOf": [POINT]}, "end": {"$ref": "#/properties/a/anyOf/0"}}},
        {"properties": {"a": {"$anchor": "p", **POINT}, "end": {"$ref": "#p"}}},
        {"$id": "urn:a", "$defs": {"p": {"$id": "urn:p", **POINT}}, "properties": {"end": {"$ref": "urn:p"}}},
        {"$ref": "#/definitions/line", "definitions": {"line": {"properties": {"end": POINT}}}},
        {"type": "object", "properties": {"x": {"type": "number"}, "end": {"$ref": "#"}}},
        {"properties": {"end": POINT, "$ref": {"default": {"$ref": "elsewhere"}}}},
        {"type": ["object", "null"], "oneOf": [{"properties": {"end": POINT}}, {"required": ["other"]}]},
        {"properties": {"end": POINT, "n": {"minimum": 0, "exclusiveMinimum": True}, "t": {"items": [TEXT]}}},
        {"properties": {"end": POINT, "never": {"enum": []}}},
        {"patternProperties": {r"^\p{Ll}+$": POINT}, "additionalProperties": False},
    ],
)
def test_any_schema_of_an_object_checks_a_call_and_suits_the_vendors(jsonschema, schema):
    read = reading(schema)
    assert read({"end": {"x": 2}}) == read("{end: {x: 2},}") == {"end": {"x": 2}}
    for invalid in ({"end": {"x": "far"}}, "null", "[1]"):
        with pytest.raises(ValueError):
            read(invalid)
    sent = for_tool(schema)
    assert sent["type"] == "object" and not sent.keys() & {"anyOf", "oneOf", "allOf", "$ref"}
    assert all(node.get("$ref", "#/$defs/").startswith("#/$defs/") for node in subschemas(sent))
    jsonschema.Draft202012Validator.check_schema(sent, format_checker=None)


def test_a_schema_for_the_vendors_has_no_refused_shape_and_narrows_no_array(jsonschema):
    chance = random.Random(1)

    def schema(depth):
        member = lambda: schema(depth - 1) if depth else {"type": chance.choice(["string", "array"])}  # noqa: E731
        return chance.choice([
            lambda: {"properties": {chance.choice("ab"): member()}, "required": chance.sample("ab", 1)},
            lambda: {chance.choice(["anyOf", "oneOf", "allOf"]): [member(), member()]},
            lambda: {"type": "array", "prefixItems": [member()], "maxItems": 1},
        ])()  # fmt: skip

    allowed = 0
    for _ in range(150):
        original = schema(2)
        sent = for_tool(original)
        assert all("items" in node for node in subschemas(sent) if node.get("type") == "array")
        assert not sent.keys() & {"anyOf", "oneOf", "allOf"}
        if "properties" not in original:
            continue
        for value in ({"a": a, "b": b} for a in ("x", ["x"], {"a": "x"}) for b in ("x", [])):
            if jsonschema.Draft202012Validator(original).is_valid(value):
                allowed += 1
                jsonschema.validate(value, sent)
    assert allowed > 50


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [(r"^\p{L}+$", "été", "x1"), (r"^(?<y>\d+)\_$", "26_", "26_\n"), (r"\A(?P<y>\d+)\Z", "26", "A26Z")],
)
def test_patterns_are_ecmascript_or_else_python(jsonschema, pattern, good, bad):
    draft = "http://json-schema.org/draft-07/schema#"
    read = reading({"$schema": draft, "properties": {"a": {"pattern": pattern}, "again": {"$ref": "#"}}})
    assert read({"again": {"a": good}}) == {"again": {"a": good}}
    with pytest.raises(ValueError, match="does not match"):
        read({"again": {"a": bad}})
    with pytest.raises(ConfigurationError, match="not valid at"):
        reading({"properties": {"a": {"pattern": "("}}})


def test_results_reach_the_model_as_their_values():
    state = enum.Enum("State", {"SENT": "shipped"}, type=str).SENT
    photo = Image.from_bytes(b"\x89PNG\r\n\x1a\n")
    results = iter([state, "a \ud835", {"b\ud835": ["\ud835\udc00"]}, {"front": photo}])

    def give():
        return next(results)

    def fail():
        raise ToolError("c \ud835")

    assert [told(give).content for _ in range(3)] == ["shipped", "a \ufffd", '{"b\ufffd":["\U0001d400"]}']
    assert ((message := told(give)).content, message.attachments) == ('{"front":"(attached)"}', (photo,))
    assert told(fail).content == "c \ufffd"


def test_numpy_values_and_data_frames_are_sent_whole():
    numpy, pandas = pytest.importorskip("numpy"), pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {"part": ["a", "b"], "n": [2**60 + 1, 2], "day": pandas.to_datetime(["2026-01-02", None])}
    )

    def give():
        numbers = [numpy.int64(3), numpy.bool_(True), numpy.float32(0.1), numpy.eye(2, dtype=int)]
        return [numbers, numpy.datetime64("2026-01-02"), frame, frame.groupby("part")["n"].sum()]

    assert json.loads(told(give).content) == [
        [3, True, 0.1, [[1, 0], [0, 1]]],
        "2026-01-02",
        {"columns": ["part", "n", "day"], "rows": [["a", 2**60 + 1, "2026-01-02T00:00:00"], ["b", 2, None]]},
        {"columns": ["part", "n"], "rows": [["a", 2**60 + 1], ["b", 2]]},
    ]


def test_a_multiple_is_judged_in_decimal(jsonschema):
    read = reading({"properties": {"price": {"multipleOf": 0.01}, "count": {"multipleOf": 5}}})
    for valid in ({"price": 19.99}, {"price": 0.07}, {"price": 10**400}, {"price": "free"}, {"count": 15.0}):
        assert read(valid) == valid
    for invalid in ({"price": 19.995}, {"count": 7}):
        with pytest.raises(ValueError, match="not a multiple"):
            read(invalid)


def test_what_only_an_older_draft_allows_is_not_sent_to_a_vendor(jsonschema):
    name = {"type": "string", "$id": "#/properties/name", "deprecated": "Use $id.", "examples": ["Ada"]}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"name": name, "$id": TEXT}}
    sent = for_tool(function_tool(lambda **_: None, name="t", schema=schema).parameters)
    jsonschema.Draft202012Validator.check_schema(sent)
    assert sent["properties"] == {"name": {"type": "string", "examples": ["Ada"]}, "$id": TEXT}


def test_what_is_taken_out_of_a_data_frame_is_sent_too():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"part": ["a", "a"], "day": pandas.to_datetime([None, None])})
    shares = pandas.DataFrame({"small": [0.1, None], "masked": [None, 0.5]}, index=frame["day"])
    shares = shares.astype({"small": "float32", "masked": "Float64"})

    def give():
        column = frame["part"]
        kinds = [shares["small"].dtype, shares["masked"].dtype]
        return [
            frame.to_dict("records")[0],
            frame.to_numpy(),
            column.astype("category").unique(),
            kinds,
            shares,
        ]

    assert json.loads(told(give).content) == [
        {"part": "a", "day": None},
        [["a", None], ["a", None]],
        ["a"],
        ["float32", "Float64"],
        {"columns": ["day", "small", "masked"], "rows": [[None, 0.1, None], [None, None, 0.5]]},
    ]


def test_a_set_of_objects_is_sent_in_order():
    @dataclasses.dataclass(frozen=True)
    class Seat:
        row: str

    def give():
        return {"free": {Seat("c"), Seat("a"), Seat("b")}}

    assert json.loads(told(give).content) == {"free": [{"row": "a"}, {"row": "b"}, {"row": "c"}]}


def test_an_iterator_is_never_sent_as_empty():
    def rows():
        return {"rows": iter([1, 2]), "tags": {"a"}}

    def photos():
        return iter([Image.from_bytes(b"\x89PNG\r\n\x1a\n" + bytes(20))])

    assert json.loads(told(rows).content) == {"rows": [1, 2], "tags": ["a"]}
    assert told(photos).is_error

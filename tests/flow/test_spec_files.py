"""Definitions in files, what their stages share, and the checks that help to write them."""

import json
from datetime import datetime
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, BeforeValidator, Field, computed_field, model_validator

from tests.support.programs import ROOT
from tests.support.specs import FUNCTIONS, one_stage
from tramai import ConfigurationError, Reject, TramaiEngine
from tramai.flow import END, START, Flow, FlowRunner
from tramai.flow.spec.editor_schema import definition_schema
from tramai.testing import FakeProvider, tool_call

YAML = """\
$schema: flow.schema.json
name: support
goal: Keep {{ it }} short.
prompts:
  answer: |
    Answer: {{ input }}
  tone: Be kind.
stages:
  first: &usual {prompt: answer, system: tone, temperature: 1e-1}
  second:
    flow:
      name: inner
      stages:
        only: {<<: *usual, temperature: 0}
      routes: [{from: START, to: only}]
routes:
  - {from: START, to: first}
  - {from: first, to: second, when: {op: eq, value: no}}
"""


@pytest.fixture
def load(tmp_path):
    def load(content, name="flow.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Flow.from_file(tmp_path / name, stages=FUNCTIONS)

    return load


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
async def test_stages_share_named_prompts_and_are_told_the_goal(load, encoding, ending):
    provider = FakeProvider(["no", "done"])
    flow = load(YAML.replace("\n", ending).encode(encoding), "flow.YML")
    assert (await FlowRunner(TramaiEngine(provider)).run(flow, "Hi")).output == "done"
    system = "Be kind.\n\nThe goal of this flow: Keep {{ it }} short."
    sent = [
        (*(message.content.strip() for message in each.messages), each.temperature)
        for each in provider.requests
    ]
    assert sent == [(system, "Answer: Hi", 0.1), (system, "Answer: no", 0)]


async def test_any_other_file_is_json(load):
    assert (await FlowRunner().run(load(json.dumps(one_stage("echo")), "flow.json"), 3)).output == 3
    with pytest.raises(ConfigurationError, match=r"Cannot read .*none\.json"):
        Flow.from_file("none.json")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "name, stages and routes"),
        ("name: f\nname: g", "name: This key is there twice"),
        ("stages:\n  a:\n    prompt: {{ name }}", "line 3.*put quotes"),
        ("stages:\n\ta: echo", "line 2.*Indent with spaces"),
        ("name: !!python/object/apply:len [[]]", "tag"),
        ("name: f\n---\nname: g", "another document"),
        ("name: caf\xe9".encode("latin-1"), "UTF-8"),
        ("a: &a [*a]", "levels"),
        ("a: " + "[" * 400, "levels"),
        (LAUGHS, "20,000 values"),
        ("#" * 1_000_001, "1,000,000"),
    ],
    ids=range(11),
)
def test_yaml_that_cannot_be_used_says_why(load, text, problem):
    with pytest.raises(ConfigurationError, match=problem):
        load(text)


def test_a_mistake_in_a_named_prompt_is_reported_once_and_an_unused_one_is_doubted():
    with pytest.raises(ConfigurationError, match=r"has 2 mistakes:\n  - prompts\.q: .*\n  - prompts\.p: "):
        Flow.from_spec(one_stage({"prompt": "p", "system": "p"}, prompts={"p": "{% if %}", "q": 1}))
    with pytest.warns(UserWarning, match=r"prompts\.answer: No stage uses this"):
        Flow.from_spec(one_stage({"prompt": "answr"}, prompts={"answer": "Hi"})).check()


async def test_a_prompt_stage_bounds_its_repairs_and_its_tool_rounds():
    async def look() -> str:
        """Look."""
        return "seen"

    for stage, reply, error in [
        ({"max_repairs": 0, "output": {"type": "integer"}}, "junk", "StructuredOutputError"),
        ({"max_tool_rounds": 0, "tools": ["look"]}, tool_call("look"), "ToolLoopError"),
    ]:
        runner = FlowRunner(TramaiEngine(FakeProvider([reply]), tools=[look]))
        result = await runner.run(Flow.from_spec(one_stage({"prompt": "Hi", **stage})), None)
        assert result.failure.error_type == error


@pytest.mark.parametrize(
    ("op", "value", "holds"),
    [
        ("le", {"a": 1, "b": 2}, True),
        ("le", {"a": 3, "b": 2}, False),
        ("le", {"a": "1", "b": None}, False),
        ("eq", {}, False),
        ("ne", {"a": 1}, True),
        ("in", {"a": "x", "b": ["x"]}, True),
        ("in", {"a": "x", "b": "xyz"}, False),
        ("min_length", {"a": "x", "b": "1"}, False),
    ],
)
async def test_value_from_compares_two_paths(op, value, holds):
    stage = {"function": "echo", "validate": {"path": "a", "op": op, "value_from": "$input.b"}}
    result = await FlowRunner().run(Flow.from_spec(one_stage(stage), stages=FUNCTIONS), value)
    assert (result.output == value) if holds else (result.failure.code == "rejected")


@pytest.mark.parametrize(
    "more", [{"op": "eq", "value": 1}, {"op": "exists"}, {"op": "eq", "value_from": "$x"}]
)
def test_a_wrong_value_from_is_a_mistake(more):
    stage = {"function": "echo", "validate": {"value_from": "b", **more}}
    with pytest.raises(ConfigurationError, match=r"stages\.a\.validate\.value_from"):
        Flow.from_spec(one_stage(stage), stages=FUNCTIONS)


async def test_a_validator_that_returns_a_reject_rejects():
    flow = Flow("f")
    flow.route(START, to=flow.stage(FUNCTIONS["echo"], validate=lambda _: Reject("Too short.")))
    failure = (await FlowRunner().run(flow, 1)).failure
    assert (failure.code, failure.message) == ("rejected", "Too short.")


def test_the_schema_for_editors_takes_the_examples_and_refuses_mistakes(load):
    jsonschema = pytest.importorskip("jsonschema")
    jsonschema.Draft7Validator.check_schema(definition_schema())
    validator = jsonschema.Draft7Validator(definition_schema())
    examples = [json.loads(path.read_bytes()) for path in (ROOT / "examples" / "flows").glob("*.json")]
    assert examples
    for definition in [*examples, load(YAML)._spec]:
        validator.validate(definition)
    for stage in (
        {"promt": "Hi"},
        {"prompt": "Hi", "retries": "2"},
        {"function": "f", "validate": {"op": "is"}},
    ):
        assert not validator.is_valid(one_stage(stage))


class Order(BaseModel):
    id: int


class Invoice(BaseModel):
    id: int
    total: float


class Loose(BaseModel):
    number: int = Field(alias="id")
    note: str = ""

    @computed_field
    def double(self) -> int:
        return 2 * self.number


class Parsed(BaseModel):
    total: float

    @model_validator(mode="before")
    @classmethod
    def parse(cls, value):
        return {"total": value} if isinstance(value, str) else value


def passing(given, wanted, **route):
    def second(value): ...

    second.__annotations__ = {"value": wanted}
    flow = Flow("f", input=given)
    flow.route(START, to=flow.stage(second), **route)
    return flow


@pytest.mark.parametrize(
    ("given", "wanted", "problem"),
    [
        (list[str], int, "sends array, and the target takes number"),
        (int, str, "sends number"),
        (str, Order, "takes object"),
        (None, Order, "sends null"),
        (Order, Invoice, "needs 'total'"),
    ],
)
def test_check_warns_of_a_route_whose_types_cannot_fit(given, wanted, problem):
    with pytest.warns(UserWarning, match=f"from START to second can never fit.*{problem}"):
        passing(given, wanted).check()
    passing(given, wanted, send=str).check()


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (Invoice, Order),
        (Order, Loose),
        (dict, Invoice),
        (Order | Invoice, Invoice),
        (Any, int),
        (str, int),
        (int, datetime),
        (str | None, str),
        (str, Parsed),
        (list[str], Annotated[str, BeforeValidator(" ".join)]),
    ],
)
def test_types_that_can_fit_get_no_warning(given, wanted, recwarn):
    passing(given, wanted).check()
    assert not recwarn


def test_an_end_and_a_join_must_fit_too():
    flow = Flow("f", input=list[str], output=int)
    flow.route(START, to=END)
    with pytest.warns(UserWarning, match="to END can never fit"):
        flow.check()
    flow = Flow("f")
    echo, invert = flow.stage(FUNCTIONS["echo"]), flow.stage(FUNCTIONS["invert"])
    flow.route(START, each=list, to=echo, join=invert)
    with pytest.warns(UserWarning, match="join invert gets a list"):
        flow.check()

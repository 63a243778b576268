"""Checking a flow warns of what can never happen. Any other warning fails these tests."""

import contextlib
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from tests.support.flows import same
from tramai.flow import END, START, Flow, FlowRunner


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


ORDER = closed(
    amount={"type": "number"},
    state={"enum": ["open", "paid"]},
    lines={"type": "array", "items": {"$ref": "#/$defs/line"}},
    note={"anyOf": [{"type": "string"}, {"type": "null"}]},
    extra={"type": "object"},
) | {"$defs": {"line": closed(name={"type": "string"})}}


def warning(words):
    return pytest.warns(UserWarning, match=words) if words else contextlib.nullcontext()


@pytest.mark.parametrize(
    ("path", "op", "value", "words"),
    [
        ("amuont", "gt", 1, r'routes\[0\].when.not: .* nothing at the path "amuont"'),
        ("$input.lines.0.nmae", "exists", True, "nothing at the path"),
        ("amount.value", "eq", 1, "nothing at the path"),
        ("amount", "gt", "100", "always false"),
        ("amount", "ne", "100", "always true"),
        ("state", "in", ["payed"], "always false"),
        ("amount", "starts_with", "1", "always false"),
        ("$visit", "ge", "3", "always false"),
        ("amount", "gt", 100, None),
        ("state", "ne", "paid", None),
        ("lines.-1.name", "contains", "a", None),
        ("note", "eq", None, None),
        ("extra.anything.at.all", "eq", 1, None),
        ("$session.plan", "eq", 1, None),
    ],
)
def test_a_condition(path, op, value, words):
    when = {"not": {"path": path, "op": op, "value": value}}
    routes = [{"from": "START", "when": when, "to": "END"}, {"from": "START", "to": "END"}]
    flow = Flow.from_spec({"name": "f", "input": ORDER, "stages": {}, "routes": routes})
    with warning(words):
        flow.check()


class Invoice(BaseModel):
    total: Decimal
    line_count: int = Field(alias="lineCount")


@pytest.mark.parametrize(
    ("path", "words"), [("line_count", None), ("lineCount", "nothing"), ("total", "always")]
)
def test_a_condition_on_a_functions_model_is_checked_as_it_is_stored(path, words):
    def read(_: None) -> Invoice: ...

    routes = [
        {"from": "START", "to": "read"},
        {"from": "read", "when": {"path": path, "op": "gt", "value": 1}, "to": "END"},
    ]
    flow = Flow.from_spec({"name": "f", "stages": {"read": "read"}, "routes": routes}, stages={"read": read})
    with warning(words):
        flow.check()


@pytest.mark.parametrize(
    ("name", "warns"),
    [
        ("lines.0.nmae", True),
        ("$input.amuont", True),
        ("input.amuont", True),
        ("input.amount", False),
        ("plan", False),
    ],
)
def test_a_name_in_a_prompt(name, warns):
    stages = {"write": {"prompt": f"Say {{{{ {name} }}}}.", "input": ORDER}}
    inner = {"name": "f", "input": ORDER, "stages": stages, "routes": [{"from": "START", "to": "write"}]}
    outer = {"name": "g", "stages": {"inner": {"flow": inner}}, "routes": [{"from": "START", "to": "inner"}]}
    with warning(warns and "stages.write.prompt"):
        Flow.from_spec(outer).check()


@pytest.mark.parametrize(
    ("add", "warns"),
    [
        (lambda flow: flow.pause("step"), True),
        (lambda flow: flow.sleep("step", seconds=1), True),
        (lambda flow: flow.stage(same), True),
        (lambda flow: flow.pause("step", timeout=1), False),
        (lambda flow: flow.stage(same, timeout=1), False),
    ],
)
async def test_a_timeout_route_warns_once_when_a_runner_checks(add, warns):
    flow = Flow("f")
    flow.route(START, to=(step := add(flow)))
    flow.route(step, on_error="timeout", to=END)
    with warning(warns and "never taken"):
        await FlowRunner().run(flow, 1)
    await FlowRunner().run(flow, 1)

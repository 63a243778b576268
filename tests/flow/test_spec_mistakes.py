"""Definitions that are refused, and how."""

import copy
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.specs import FUNCTIONS, one_stage
from tramai import ConfigurationError
from tramai.flow import Flow


def refusal(spec):
    with pytest.raises(ConfigurationError) as caught:
        Flow.from_spec(spec, stages=FUNCTIONS)
    return str(caught.value)


def places(spec):
    return sorted(re.findall(r"^  - (\S+): ", refusal(spec), re.MULTILINE))


def test_every_mistake_is_listed_with_its_place():
    spec = {
        "name": "f",
        "version": 2,
        "stages": {
            "a": {"prompt": "{{ 9**9 }}", "retrys": 1, "skills": ["none"], "output": {"type": "strin"}},
            "b": "ecko",
            "lost": "echo",
            "inner": {
                "flow": {"name": "g", "stages": {"x": "echo"}, "routes": [{"from": "START", "to": "y"}]}
            },
        },
        "routes": [
            {"from": "START", "to": "a"},
            {"from": "a", "to": ["b", "inner"]},
            {"from": "b", "to": "END", "when": {"path": "$sesion.x", "op": "matches"}},
            {"from": "b", "to": "END", "on_error": "timeot"},
        ],
    }
    assert places(spec) == [
        "routes[1]",
        "routes[2].when.op",
        "routes[2].when.path",
        "routes[3]",
        "stages.a.output",
        "stages.a.prompt",
        "stages.a.retrys",
        "stages.a.skills[0]",
        "stages.b.function",
        "stages.inner.flow.routes[0].to",
        "stages.inner.flow.stages.x",
        "stages.lost",
        "version",
    ]
    assert "Did you mean 'retries'?" in refusal(spec) and 'A fork needs "join"' in refusal(spec)


def test_a_key_that_is_there_twice_is_a_mistake():
    assert places(json.dumps(one_stage("echo")).replace('"to": "a"', '"to": "END", "to": "a"')) == [
        "routes[0].to"
    ]


def test_a_newer_format_is_refused_before_anything_else():
    assert refusal({"format": 2, "novel": 1}).endswith("reads format 1. Upgrade tramai.")
    assert Flow.from_spec(one_stage({"pause": True}, format=1, version="7")).version == "7"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("prompt", "{% for i in range(99999) %}{% endfor %}"),
        ("prompt", "{{ 'a' * 999999999 }}"),
        ("prompt", "{{ name | center(999999999) }}"),
        ("prompt", "\ud800"),
        ("system", "{{ name.upper() }}"),
        ("model", "local:owner/model"),
        ("model", ["fast", "local:anything"]),
        ("model", "mine:/models/a"),
        ("model", "a.GGUF"),
        ("provider", "openai"),
        ("extra_body", {}),
        ("retries", 10**6),
        ("retries", True),
        ("timeout", 0),
        ("validate", print),
        ("validate", {"op": "eq", "value": float("nan")}),
        ("validate", {"op": "lt", "value": []}),
        ("validate", {"any": []}),
        ("feedback", "No condition."),
        ("output", {"type": "string", "pattern": "(a+)+$"}),
        ("output", {"items": {"patternProperties": {}}}),
        ("output", {"$ref": "other.json"}),
        ("output", {"requried": []}),
        ("output", {"anyOf": [{}] * 65}),
    ],
)
def test_what_could_run_code_or_run_away_is_refused(key, value):
    found = places(one_stage({"prompt": "Go", key: value}))
    assert found and all(place.startswith(f"stages.a.{key}") for place in found)


def test_a_schema_may_have_definitions_and_a_property_named_like_a_keyword():
    schema = {"properties": {"pattern": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}}
    codec = Flow.from_spec(one_stage({"pause": True}, input=schema))._graph().input
    with pytest.raises(ValueError, match="pattern"):
        codec.dump({"pattern": "x"})


def oversized():
    cycle, wide, nested = {}, [0], one_stage("echo")
    cycle["a"] = cycle
    for _ in range(30):
        wide = [wide, wide]
    for _ in range(8):
        nested = one_stage({"flow": nested})
    doubling = {str(n): {"prefixItems": [{"$ref": f"#/$defs/{n + 1}"}] * 9} for n in range(6)} | {"6": {}}
    return {
        "1,000,000 characters": " " * 1_000_001,
        "1,000,000 char": one_stage({"prompt": "x" * 1_000_001}),
        "48 levels": "[" * 500_000,
        "48 lev": cycle,
        "20,000 values": {"a": wide},
        "200 stages": {"stages": {f"s{n}": "echo" for n in range(201)}},
        "8 levels of flows": nested,
        "2,000 parts": one_stage("echo", input={"$defs": doubling}),
        "refer to itself": one_stage("echo", input={"$defs": {"a": {"$ref": "#/$defs/a"}}}),
        "stops at 100": {f"key{n}": 0 for n in range(10_000)},
        "not valid JSON": '{"name": "f",}',
        "Save it as UTF-8": '{"name": "café"}'.encode("cp1252"),
        "JSON object": "[]",
    }


@pytest.mark.parametrize("words", oversized())
def test_limits_and_unreadable_text_are_named(words):
    assert words in refusal(oversized()[words])


SAMPLE = json.loads((Path(__file__).parents[2] / "examples/flows/review.json").read_bytes())
WORDS = st.sampled_from(
    ["", "START", "END", "draft", "$", "$ref", "$value", "flow", "op", "not", "to", "type"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.data())
def test_any_change_gives_a_flow_or_a_configuration_error(data):
    spec = node = copy.deepcopy(SAMPLE)
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not isinstance(node[key], dict | list) or data.draw(st.integers(0, 4)) == 4:
            break
        node = node[key]
    node[key] = data.draw(VALUES)
    try:
        assert Flow.from_spec(spec)._spec == spec
    except ConfigurationError as error:
        assert "flow definition" in str(error)

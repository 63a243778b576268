"""Flows from data, as they run."""

import json
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.support.specs import FUNCTIONS, Greeter, one_stage
from tramai import ConfigurationError, TramaiEngine
from tramai.flow import Completed, Flow, FlowRunner, StageContext
from tramai.flow.schedule import meter
from tramai.testing import FakeProvider
from tramai_memory import InMemorySessionStore

EXAMPLES = Path(__file__).parents[2] / "examples" / "flows"


async def run(spec, input, replies=(), *, stages=FUNCTIONS, tools=(), **options):
    provider = FakeProvider(replies)
    runner = FlowRunner(TramaiEngine(provider, tools=tools))
    return await runner.run(Flow.from_spec(spec, stages=stages), input, **options), provider.requests


def routed(*routes, **more):
    return {
        "name": "f",
        "stages": {},
        "routes": [{"from": "START", "to": "END", **r} for r in routes],
        **more,
    }


async def test_the_review_example_loops_pauses_and_journals_its_definition():
    text = (EXAMPLES / "review.json").read_bytes()
    flow = Flow.from_spec(text)
    provider = FakeProvider(
        ["x" * 500, "a", {"ok": False, "advice": "Say when."}, "b", {"ok": True, "advice": ""}]
    )
    runner = FlowRunner(TramaiEngine(provider))
    [request] = (await runner.run(flow, {"topic": "closing"}, run_id="r")).requests
    assert (await runner.resume(flow, "r", answers={request.id: True})).output == "b"
    seen = [each.messages[-1].content for each in provider.requests]
    assert "under 400" in seen[1] and "under 400" not in seen[0]
    assert "Say when." in seen[3] and "Say when." not in seen[4]
    assert (await runner.journal("r")).events[0].data["spec"] == json.loads(text)


async def test_the_support_example_picks_a_stage_and_writes_the_session():
    provider, sessions = FakeProvider([{"topic": "refund"}, "Which order?"]), InMemorySessionStore()
    runner = FlowRunner(TramaiEngine(provider), sessions=sessions)
    flow = Flow.from_spec((EXAMPLES / "support.json").read_text(encoding="utf-8"))
    assert (await runner.run(flow, {"message": "Money back"}, session_id="u")).output == "Which order?"
    assert "refunds" in provider.requests[1].messages[0].content
    recall = Flow.from_spec(routed({"send": "$session.last_topic"}))
    assert (await runner.run(recall, None, session_id="u")).output == "refund"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_bytes_are_read_as_editors_save_them(encoding):
    spec = one_stage({"prompt": "café"})
    assert Flow.from_spec(json.dumps(spec, ensure_ascii=False).encode(encoding))._spec == spec


async def test_a_dictionary_is_copied():
    spec = routed({"send": {"$value": [1]}})
    flow = Flow.from_spec(spec)
    spec["routes"][0]["send"]["$value"].append(2)
    (await FlowRunner().run(flow, 0)).output.append(3)
    assert (await FlowRunner().run(flow, 0)).output == [1]


async def test_template_names_come_from_the_stage_then_the_flow_then_the_session():
    spec = one_stage({"prompt": '{{a}} {{ b }} {{ c.x[1] }} {{ $input.a }} {{ "{{" }}'})
    spec["routes"][0]["send"] = {"a": {"$value": "stage"}}
    session = {"a": "no", "b": "no", "c": {"x": [0, True]}}
    _, [request] = await run(spec, {"a": "flow", "b": "{{ a }}{% x %}"}, ["ok"], session=session)
    assert [message.content for message in request.messages] == ["stage {{ a }}{% x %} true flow {{"]


async def test_an_input_that_the_template_does_not_use_is_added():
    _, [request] = await run(one_stage({"prompt": "In {{ to }}."}), "hello", ["ok"], session={"to": "Dutch"})
    assert request.messages[0].content == "In Dutch.\n\ninput:\nhello"


@pytest.mark.parametrize("name", ["nobody", "text.__class__", "text.upper"])
async def test_a_name_that_is_not_in_the_data_fails_before_any_call(name):
    result, requests = await run(one_stage({"prompt": "{{ " + name + " }}"}), {"text": "a"})
    assert name in result.failure.message and not requests


async def test_a_stage_chooses_how_many_notes_the_model_sees():
    spec = one_stage({"prompt": "Go", "notes": 2})
    spec["routes"][0]["remember"] = {"$value": ["one", "two", "three"]}
    _, [request] = await run(spec, None, ["ok"])
    assert request.messages[0].content == "Go\n\nnotes:\n- two\n- three"


async def test_a_failed_condition_is_told_to_the_model():
    check = {"path": "n", "op": "ge", "value": 3}
    stage = {"prompt": "Go", "output": {"type": "object", "properties": {"n": {"type": "integer"}}}}
    result, requests = await run(one_stage(stage, validate=check, retries=1), None, [{"n": 1}, {"n": 2}])
    assert result.failure.code == "rejected" and "n >= 3" in requests[1].messages[-1].content


async def test_a_prompt_has_its_model_and_only_its_own_tools():
    def find(query: str) -> str:
        """Search."""

    def erase(query: str) -> str:
        """Delete."""

    spec = one_stage({"prompt": "Go", "tools": ["find"], "model": "small"})
    _, [request] = await run(spec, None, ["ok"], tools=[find, erase])
    assert ([tool.name for tool in request.tools], request.model) == (["find"], "small")
    with pytest.raises(ConfigurationError, match="no tool 'find'"):
        await run(spec, None)


async def test_a_function_takes_skills_and_writes_the_session():
    async def greet(name: str, greeter: Greeter) -> str:
        return await greeter.greet(name)

    stage = {"function": "greet", "skills": ["tone"], "session": {"said": "$"}}
    spec = one_stage(stage, skills={"tone": {"instructions": "Be warm.", "version": "2"}})
    spec["routes"].append({"from": "a", "to": "END", "send": "$session"})
    result, [request] = await run(spec, "Ada", ["Hi"], stages={"greet": greet})
    assert (result.output, request.messages[0].content) == ({"said": "Hi"}, "Be warm.")


async def test_paths_see_a_typed_output_as_data_and_no_attribute():
    class Order(BaseModel):
        lines: list[int]

    def order(_) -> Order:
        return Order(lines=[4, 5])

    spec = one_stage("order")
    spec["routes"] += [
        {"from": "a", "to": "END", "when": {"path": "model_fields", "op": "exists"}},
        {"from": "a", "to": "END", "send": ["lines.-1", 7]},
    ]
    with pytest.warns(UserWarning, match="allow nothing at the path"):
        assert (await run(spec, None, stages={"order": order}))[0].output == [5, 7]


async def test_a_given_stage_keeps_its_own_settings():
    @Flow("other").stage(retries=1)
    def flaky(value, context: StageContext):
        return 1 // (context.attempt - 1)

    assert (await run(one_stage("flaky"), None, stages={"flaky": flaky}))[0].output == 1


async def test_forks_sub_flows_and_error_routes():
    inner = one_stage("invert")
    inner["routes"].append(
        {"from": "a", "on_error": True, "to": "END", "send": "code", "remember": "$received"}
    )
    spec = {
        "name": "f",
        "stages": {"each": {"flow": inner, "scope": "compose"}, "last": {"flow": "given"}},
        "routes": [{"from": "START", "each": "numbers", "to": "each", "join": "last", "limit": 2}],
    }
    stages = {**FUNCTIONS, "given": Flow.from_spec(routed({"send": {"all": "$"}}))}
    result, _ = await run(spec, {"numbers": [1, 0, 4]}, stages=stages)
    assert (result.output, result.notes) == ({"all": [1.0, "stage_error", 0.25]}, [0])


@pytest.mark.parametrize(
    ("found", "op", "value", "holds"),
    [
        (1, "eq", 1.0, True),
        ([1], "==", [True], False),
        (None, "ne", 0, True),
        (2, "lt", 3, True),
        ("2", "lt", 3, False),
        (True, "ge", 0, False),
        ("b", "gt", "a", True),
        ("a", "in", ["a"], True),
        (0, "in", [False], False),
        ("abc", "contains", "b", True),
        (5, "contains", 5, False),
        ("abc", "starts_with", "b", False),
        ("abc", "ends_with", "c", True),
        ([1], "min_length", 2, False),
        ("é", "max_length", 1, True),
        (None, "exists", True, False),
        (0, "exists", True, True),
    ],
)
async def test_conditions_compare_as_json_does(found, op, value, holds):
    when = {"all": [{"not": {"not": {"path": "x", "op": op, "value": value}}}]}
    result, _ = await run(routed({"when": when, "send": True}, {"send": False}), {"x": found})
    assert result.output is holds


async def test_sending_a_missing_path_names_it():
    result, _ = await run(routed({"send": "a.b"}), {"a": {}})
    assert result.failure.code == "route_error" and '"a.b"' in result.failure.message


def looping(**route):
    spec = one_stage("echo", max_steps=1000)
    spec["routes"] += [
        {"from": "a", "to": "END", "when": {"path": "$visit", "op": "lt", "value": 0}},
        {"from": "a", "to": "a", **route},
    ]
    return spec


@pytest.mark.parametrize(
    ("route", "limit"),
    [
        ({"send": ["$", "$"]}, "more than 4,000,000 bytes"),
        ({"remember": "$notes"}, "10,000 notes"),
        ({"remember": ["$", "$", "$"]}, "100,000,000 bytes"),
    ],
)
async def test_values_cannot_grow_without_bound(route, limit):
    spec = looping(**route)
    spec["routes"][0]["remember"] = 1
    result, _ = await run(spec, "x" * (1 if "notes" in limit else 1_000_000))
    assert limit in result.failure.message


async def test_forks_cannot_multiply_without_bound(monkeypatch):
    monkeypatch.setattr(meter, "MAX_STEPS", 500)
    result, _ = await run(looping(to=["a", "a"], join="END"), 0)
    assert result.failure.code == "max_steps" and "500 steps" in result.failure.message
    result, _ = await run(routed({"each": "$", "join": "END"}), list(range(400)))
    assert isinstance(result, Completed)


async def test_a_template_cannot_multiply_a_value_without_bound():
    result, requests = await run(one_stage({"prompt": "{{input}}" * 50_000}), "x" * 100_000)
    assert "4,000,000 characters" in result.failure.message and not requests


async def test_a_whole_number_may_be_written_with_a_point():
    stage = {"prompt": "Go", "retries": 1.0, "validate": {"op": "min_length", "value": 2.0}}
    result, _ = await run(one_stage(stage, format=1.0), None, ["a", "ab"])
    assert result.output == "ab"

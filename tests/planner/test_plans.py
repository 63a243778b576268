import asyncio
import datetime
from pathlib import Path

import pytest
from pydantic import BaseModel, field_validator

from tests.support.planning import DIAMOND, ROLES, TASK, Model, marks, plan, planner_on
from tramai import Allowance, ConfigurationError, Image, ModelResponse, Pool, TramaiEngine, call_options
from tramai.flow import FlowRunner
from tramai.planner import PlanError, Planner, PlanTask, ThresholdStrategy
from tramai.testing import FakeProvider

ONE = plan(only="a b")


async def test_independent_nodes_run_side_by_side_and_each_sees_only_its_inputs():
    both_began = asyncio.Barrier(2)

    async def execute(prompt):
        if "Do both." in prompt:
            return "Final."
        await both_began.wait()
        return "From A." if "PRIVATE A" in prompt else "From B."

    model = Model(execute=[execute], score=[{"requirements": 10, "completeness": 8, "concision": 6}])
    outcome = await planner_on(model).run(TASK)
    assert (outcome.value, outcome.score, outcome.origin) == ("Final.", 8, "new")
    assert outcome.plan.model_dump(mode="json") == DIAMOND
    final = model.prompts("execute")[-1]
    assert ("From A." in final, "From B." in final, "PRIVATE" in final) == (True, True, False)
    assert "PRIVATE" not in model.prompts("plan")[0]


async def test_a_node_may_use_any_earlier_node_in_whatever_order_they_are_listed():
    tangled = plan(last="first third", third="second a", second="first", first="b", extra="first")
    tangled["nodes"][0]["inputs"].append("extra")
    model = Model(
        plan=[tangled], execute=[lambda prompt: "Made " + prompt.split("Your step: Do ")[1].split(".")[0]]
    )
    assert (await planner_on(model).run(TASK)).value == "Made last"
    assert all(f"Made {name}" in model.prompts("execute")[-1] for name in ("first", "third", "extra"))


@pytest.mark.parametrize(
    ("wrong", "reason"),
    [
        (plan(x="y", y="x", z="y"), "cycle"),
        (plan(x="x"), "cycle"),
        (plan(x="c"), "unknown input 'c'"),
        (plan(x="a", y="b"), "one final node"),
        (plan(w="a", x="w", y="x", z="y"), "1 to 3"),
        (plan(), "1 to 3"),
        (plan(a="b"), "name of a material"),
        (plan(A="b", z="A"), "name of a material"),
        ({"nodes": ONE["nodes"] * 2}, "2 nodes have the id"),
    ],
)
async def test_a_plan_that_cannot_run_goes_back_with_the_reason(wrong, reason):
    model = Model(plan=[wrong, ONE])
    assert len((await planner_on(model, max_nodes=3).run(TASK)).plan.nodes) == 1
    assert reason in model.prompts("plan")[1]


async def test_a_model_that_never_plans_well_ends_the_task_with_nothing_stored():
    planner = planner_on(model := Model(plan=[plan(x="x")]))
    with pytest.raises(PlanError, match="cycle") as caught:
        await planner.run(TASK)
    assert await planner.plans(TASK) == []
    model.script["plan"] = [ONE]
    assert (await planner.run(TASK, run_id=caught.value.run_id)).value == "Text."


async def test_what_a_model_wrote_is_never_a_template():
    text = "{{ 7 * 7 }} {% raise %} $.session"
    odd = {"nodes": [{"id": f"END/#{text}", "instruction": text, "inputs": ["a"], "criteria": text}]}
    model = Model(plan=[odd], execute=[text])
    assert (await planner_on(model).run(TASK)).value == text
    assert model.prompts("validate")[0].count(text) == 3


async def test_a_failed_check_retries_the_node_with_the_reason():
    verdicts = [{"reason": "No prices.", "passed": False}, {"reason": "Fine.", "passed": True}]
    model = Model(plan=[ONE], execute=[" ", "Vague.", "Exact."], validate=verdicts)
    assert (await planner_on(model).run(TASK)).value == "Exact."
    _, second, third = model.prompts("execute")
    assert ("was empty" in second, "No prices." in third, len(model.prompts("validate"))) == (True, True, 2)


async def test_a_result_that_is_cut_off_is_asked_for_again_shorter():
    model = Model(plan=[ONE], execute=[ModelResponse("On and on", finish_reason="length"), "Short."])
    assert (await planner_on(model).run(TASK)).value == "Short."
    assert "must be shorter" in model.prompts("execute")[1]


async def test_a_node_that_keeps_failing_ends_the_run_with_a_score_of_zero():
    model = Model(plan=[ONE], validate=[{"reason": "No prices.", "passed": False}])
    planner = planner_on(model, retries=1)
    for _ in range(2):
        with pytest.raises(PlanError, match="No prices") as caught:
            await planner.run(TASK, run_id="r")
    assert (caught.value.failure.code, caught.value.run_id, len(model.prompts("execute"))) == (
        "rejected",
        "r",
        2,
    )
    assert [(record.runs, record.mean_score) for record in await planner.plans(TASK)] == [(1, 0)]


async def test_the_result_may_be_a_python_type_with_its_own_validators():
    class Choice(BaseModel):
        name: str
        day: datetime.date

        @field_validator("name")
        @classmethod
        def known(cls, name):
            assert name in "ab", "name one of the offers"
            return name

    model = Model(execute=["L", "R", {"name": "c", "day": "2026-01-02"}, {"name": "b", "day": "2026-01-02"}])
    outcome = await planner_on(model).run(PlanTask("Choose.", TASK.materials, output=Choice))
    assert outcome.value == Choice(name="b", day=datetime.date(2026, 1, 2))
    assert "name one of the offers" in model.prompts("execute")[-1]


@pytest.mark.parametrize(
    ("schema", "wrong", "right"),
    [
        ({"enum": ["a", "b"]}, '"c"', "b"),
        ({"type": "string"}, '""', "b"),
        ({"type": "object", "properties": {"v": {"const": 1}}, "required": ["v"]}, {"v": 2}, {"v": 1}),
        ({"anyOf": [{"type": "integer", "minimum": 5}, {"type": "null"}]}, 4, 5),
        ({"oneOf": [{"type": "integer", "multipleOf": 2}, {"type": "integer", "multipleOf": 3}]}, 6, 9),
        ({"type": "array", "allOf": [{"minItems": 2}, {"uniqueItems": True}]}, [1, 1], [1, 2]),
    ],
)
async def test_the_result_may_follow_a_json_schema(schema, wrong, right):
    model = Model(plan=[ONE], execute=[wrong, right])
    assert (await planner_on(model).run(PlanTask("Choose.", TASK.materials, schema=schema))).value == right
    assert len(model.prompts("execute")) == 2


async def test_prompts_come_in_chinese():
    model = Model(plan=[ONE], validate=[{"reason": "不对", "passed": False}, {"reason": "", "passed": True}])
    planner = planner_on(model, language="zh", strategy=ThresholdStrategy(min_runs=1))
    assert [(await planner.run(TASK)).origin for _ in range(2)] == ["new", "refined"]
    assert all("任务" in model.prompts(role)[0] or "指令" in model.prompts(role)[0] for role in ROLES)
    assert "未通过：不对" in model.prompts("execute")[1]


def test_roles_default_to_the_engines_model_and_blocking_calls_are_charged():
    provider = FakeProvider([ONE, "Text.", {"reason": "Fine.", "passed": True}, marks(7)])
    allowance = Allowance(tokens=100_000)
    with TramaiEngine(provider, model="usual") as engine, call_options(allowance=allowance):
        outcome = engine.run_blocking(Planner(FlowRunner(engine), models={"execute": "fast"}).run(TASK))
    assert [request.model for request in provider.requests] == ["usual", "fast", "usual", "usual"]
    assert outcome.usage.total_tokens == 100_000 - allowance.remaining_tokens > 0


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: PlanTask(" ", {"a": "x"}), "requirements is empty"),
        (lambda: PlanTask(["Do."], {"a": "x"}), "must be a str"),
        (lambda: PlanTask("Do \ud800.", {"a": "x"}), "half of a Unicode"),
        (lambda: PlanTask("Do.", {"a": "\ud800"}), "half of a Unicode"),
        (lambda: PlanTask("Do.", {"a": "x"}, output=TASK), "not an instance"),
        (lambda: PlanTask("Do.", {}), "materials must have"),
        (lambda: PlanTask("Do.", ["text"]), "materials must have"),
        (lambda: PlanTask("Do.", {"a": Image.from_url("https://example.com/a.png")}), "Pass its text"),
        (lambda: PlanTask("Do.", {"a": "x"}, schema={"type": "nothing"}), "not valid"),
        (lambda: PlanTask("Do.", {"a": "x"}, schema={"$ref": "other.json"}), "Nothing is fetched"),
        (lambda: PlanTask("Do.", {"a": "x"}, output={"type": "string"}), "schema="),
        (lambda: ThresholdStrategy(refine_at=9, reuse_at=8), "must not be above"),
        (lambda: ThresholdStrategy(reuse_at=95), "0 to 10"),
        (lambda: Planner(TramaiEngine(FakeProvider())), "must be a runner"),
        (lambda: Planner(FlowRunner(), models={"exec": "m"}), "Did you mean 'execute'"),
        (lambda: PlanTask("Do.", {"a": Path("offer.txt")}), "Pass its text"),
        (lambda: Planner(FlowRunner(), models="smart"), "dictionary by role"),
        (lambda: Planner(FlowRunner(), models={"plan": Pool(["a:m"])}), "an alias"),
        (lambda: Planner(FlowRunner(), strategy=ThresholdStrategy), r"ThresholdStrategy\(\)"),
        (lambda: Planner(FlowRunner(), language="fr"), "en, zh"),
    ],
)
def test_a_mistake_is_refused_before_any_model_call(build, words):
    with pytest.raises(ConfigurationError, match=words):
        build()

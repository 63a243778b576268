import json

import jsonschema
import pytest

from tests.support.planning import TASK, Model, marks, plan, planner_on
from tramai.planner import Plan, PlanTask
from tramai.planner.answers import Scores, Verdict, plan_type
from tramai.planner.plan import plan_problems
from tramai_structured.reader import Reader
from tramai_structured.strict import strict_form

MANY = [f"{number:0200}" for number in range(100)]


@pytest.mark.parametrize("dialect", ["openai", "anthropic", "grammar"])
def test_every_answer_fits_each_strict_mode_even_at_the_limits(dialect):
    for kind in (Verdict, Scores, plan_type(["a"], 1), plan_type(MANY, 50)):
        form = strict_form(Reader(kind).schema, dialect)
        assert (form.key, form.schema["type"]) == (None, "object")


def test_a_grammar_rules_out_unknown_and_later_inputs_and_too_many_nodes():
    allows = jsonschema.Draft202012Validator(
        strict_form(Reader(plan_type(["a", "b"], 4)).schema, "grammar").schema
    ).is_valid
    sound = plan(step1="a", step2="b", step3="step1 step2", step4="step3 a")
    assert allows(sound)
    wrong = [plan(step1="c"), plan(step1="step1"), plan(step1="step2", step2="a"), plan(step1=""), plan()]
    assert not any(map(allows, [*wrong, {"nodes": sound["nodes"] * 2}]))


async def test_a_sound_answer_is_accepted_though_it_is_wider_than_the_schema_shown():
    wide = plan(summary="idea b", idea="")
    wide["nodes"][0]["instruction"] *= 50
    model = Model(plan=[wide], validate=[{"reason": "Fine. " * 99, "passed": True}], score=[marks(7.25)])
    outcome = await planner_on(model).run(TASK)
    assert (outcome.plan, outcome.score, len(model.requests)) == (Plan(**wide), 7.25, 6)


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("max_nodes", [1, 8])
async def test_the_plan_that_the_prompt_shows_is_sound_whatever_the_materials_are_called(language, max_nodes):
    def copy(prompt):
        return next(json.loads(line) for line in prompt.splitlines() if line.startswith('{"nodes"'))

    task, model = PlanTask("Do.", dict.fromkeys(["step1", "Step2", 'the "甲"'], "x")), Model(plan=[copy])
    outcome = await planner_on(model, language=language, max_nodes=max_nodes).run(task)
    assert (plan_problems(outcome.plan, task.materials, max_nodes), len(model.prompts("plan"))) == ([], 1)
    assert set(outcome.plan.nodes[0].inputs) == set(task.materials)

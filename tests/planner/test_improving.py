"""What the planning model is told, and how a user pins, exports and compares plans."""

import json

import pytest
from pydantic import BaseModel

from tests.support.planning import DIAMOND, TASK, Model, marks, plan, planner_on
from tramai import ConfigurationError, ProviderError, TramaiEngine, call_options, tool
from tramai.flow import Flow, FlowRunner, RunError
from tramai.planner import Plan, PlanError, PlanTask, SqlitePlanStore, ThresholdStrategy
from tramai.testing import FakeProvider, tool_call

ONE = plan(only="a b")
REFINING = ThresholdStrategy(refine_at=0, min_runs=1)
PASSED = {"reason": "Fine.", "passed": True}


def failed(reason):
    return {"reason": reason, "passed": False}


class Choice(BaseModel):
    cheapest_offer: str


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("is_stored", [False, True])
async def test_the_refiner_gets_the_judges_reason_and_each_failed_check(tmp_path, is_stored, language):
    checks = [failed("No price."), failed("No date."), PASSED]
    model = Model(plan=[ONE], validate=checks, score=[marks(9) | {"reason": "It rambles."}])
    with SqlitePlanStore(tmp_path / "plans.db") as store:
        planner = planner_on(model, store=store if is_stored else None, strategy=REFINING, language=language)
        await planner.run(TASK)
        assert (await planner.run(TASK)).origin == "refined"
        with call_options(namespace="other"):
            await planner.run(TASK)
    first, refining, elsewhere = model.prompts("plan")
    assert [each in refining for each in ("It rambles.", "No price.", "No date.", "Fine.")] == [1, 1, 1, 0]
    assert elsewhere == first


async def test_a_failed_run_teaches_too_and_an_outage_does_not():
    model = Model(plan=[ONE], validate=[ProviderError("Down."), failed("No price."), PASSED])
    planner = planner_on(model, strategy=REFINING, retries=0)
    for _ in range(2):
        with pytest.raises(PlanError):
            await planner.run(TASK)
    await planner.run(TASK)
    assert "A check of only failed: No price." in model.prompts("plan")[-1]
    assert "Down" not in model.prompts("plan")[-1]


async def test_what_a_remark_quotes_of_a_material_is_neither_stored_nor_shown(tmp_path):
    task = PlanTask(
        "Compare the offers.", {"a": "Ann Smith offers 4,500 at ann@example.org", "b": "PRIVATE B"}
    )
    reason = "It omits that Ann Smith offers a lot (4,500), ann@example.org and private B."
    model = Model(plan=[ONE], score=[marks(9) | {"reason": reason}])
    with SqlitePlanStore(tmp_path / "plans.db") as store:
        for _ in range(2):
            await planner_on(model, store=store, strategy=REFINING).run(task)
    assert "The judge: It omits that … a lot (…), … and …." in model.prompts("plan")[1]
    assert b"Smith" not in (tmp_path / "plans.db").read_bytes()


async def test_the_planning_model_is_told_the_results_schema():
    model = Model(plan=[ONE], execute=[{"cheapest_offer": "a"}])
    await planner_on(model).run(PlanTask("Choose.", TASK.materials, output=Choice))
    assert "cheapest_offer" in model.prompts("plan")[0]


async def test_only_nodes_use_the_tools_and_their_check_sees_what_those_gave():
    def rate() -> str:
        """Today's exchange rate."""
        return "It is 1.07."

    model = Model(plan=[ONE], execute=[tool_call("rate"), "B is cheaper."])
    assert (await planner_on(model, tools=[rate]).run(TASK)).value == "B is cheaper."
    assert {request.model for request in model.requests if request.tools} == {"execute"}
    assert "rate: Today's exchange rate." in model.prompts("plan")[0]
    assert "It is 1.07." in model.prompts("validate")[0]


async def test_a_pinned_plan_is_run_as_it_is_and_scored():
    planner = planner_on(model := Model())
    outcome = await planner.run(TASK, plan=Plan(**ONE), run_id="r")
    assert (outcome.origin, outcome.plan, model.prompts("plan")) == ("pinned", Plan(**ONE), [])
    assert [(each.plan, each.runs) for each in await planner.plans(TASK)] == [(Plan(**ONE), 1)]
    with pytest.raises(RunError, match="another task or plan"):
        await planner.run(TASK, plan=Plan(**DIAMOND), run_id="r")
    with pytest.raises(ConfigurationError, match="unknown input 'c'"):
        await planner.run(TASK, plan=Plan(**plan(only="c")))


@pytest.mark.parametrize(
    "nodes",
    [ONE, DIAMOND, plan(w="a", x="b", y="w", z="x", END="y z a"), plan(x="a", y="b", z="x", last="y z")],
)
async def test_an_exported_plan_runs_alone_and_each_node_sees_only_its_inputs(nodes):
    def echo(request):
        prompts[id := request.messages[-1].content.rpartition("Do ")[2].partition(".")[0]] = request.messages[
            -1
        ]
        return f"<<{id}>>"

    prompts, spec = {}, json.dumps(Plan(**nodes).to_spec("Compare {{ $input }} {%."))
    runner = FlowRunner(TramaiEngine(FakeProvider(echo), model="m"))
    result = await runner.run(Flow.from_spec(spec), {"a": "<<a>>", "b": "<<b>>"})
    assert result.output == f"<<{nodes['nodes'][-1]['id']}>>"
    for node in nodes["nodes"]:
        text = prompts[node["id"]].content
        assert [part.partition(">>")[0] for part in text.split("<<")[1:]] == node["inputs"]
        assert "Compare {{ $input }} {%." in text and node["criteria"] in text


async def test_a_comparison_ranks_the_plans_and_one_plain_call_and_stores_nothing():
    def write(prompt):
        return "7" if "Your task:" in prompt else "9" if "Do both" in prompt else "7"

    planner = planner_on(model := Model(execute=[write]), score=lambda task, value: int(value))
    for each in (ONE, DIAMOND):
        await planner.run(TASK, plan=Plan(**each))
    before, model.requests = await planner.plans(TASK), []
    trials = await planner.compare([TASK, PlanTask(TASK.requirements, {"a": "1", "b": "2"})])
    assert [(each.plan, each.mean_score) for each in trials] == [
        (Plan(**DIAMOND), 9),
        (None, 7),
        (Plan(**ONE), 7),
    ]
    assert 0 < trials[1].usage.total_tokens < trials[2].usage.total_tokens < trials[0].usage.total_tokens
    assert (len(model.prompts("execute")), await planner.plans(TASK)) == (2 * (3 + 1 + 1), before)


async def test_in_a_comparison_no_result_scores_nothing_and_an_outage_is_raised():
    [trial] = await planner_on(Model(execute=["No JSON."])).compare(
        [PlanTask("Choose.", {"a": "1"}, output=Choice)]
    )
    assert (trial.plan, trial.mean_score) == (None, 0)
    with pytest.raises(PlanError, match="Down"):
        await planner_on(Model(execute=[ProviderError("Down.")])).compare([TASK])
    with pytest.raises(ConfigurationError, match="same requirements"):
        await planner_on(Model()).compare([TASK, PlanTask("Other.", TASK.materials)])


async def test_a_cache_does_not_make_a_stored_plan_look_free():
    planner = planner_on(Model())
    with call_options(cacheable=True):
        await planner.run(TASK)
        plain, planned = await planner.compare([TASK])
    assert plain.plan is None and planned.usage.total_tokens > plain.usage.total_tokens


async def test_a_tool_that_needs_approval_is_a_mistake_and_not_the_plans_fault():
    @tool(needs_approval=True)
    def pay() -> str:
        """Pay."""

    planner = planner_on(Model(execute=[tool_call("pay")]), tools=[pay])
    for start in (planner.run(TASK), planner.compare([TASK])):
        with pytest.raises(PlanError, match=r"Leave it out of Planner\(tools=\)"):
            await start
    assert await planner.plans(TASK) == []

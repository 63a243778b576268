import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.planning import DIAMOND, TASK, Model, marks, plan, planner_on
from tramai import (
    Allowance,
    ConfigurationError,
    ProviderError,
    RefusalError,
    StoreError,
    TokenBudgetExceededError,
    call_options,
)
from tramai.flow import RunError, SqliteRunStore
from tramai.planner import Plan, PlanError, PlanRecord, PlanTask, SqlitePlanStore, ThresholdStrategy

ONE, OTHER = plan(only="a b"), plan(other="a b")


@pytest.fixture(params=["in process", "sqlite"])
def store(request, tmp_path):
    if request.param == "in process":
        yield None
    else:
        with SqlitePlanStore(tmp_path / "plans.db") as opened:
            yield opened


async def scores(planner, task=TASK):
    return [(record.plan.nodes[0].id, record.runs, record.mean_score) for record in await planner.plans(task)]


@pytest.mark.parametrize(
    ("runs", "mean", "origin"),
    [
        (1, 10, "new"),
        (2, 10, "reused"),
        (2, 9.5, "reused"),
        (2, 9.499, "refined"),
        (2, 8.5, "refined"),
        (2, 8.499, "new"),
    ],
)
def test_each_row_and_boundary_of_the_table(runs, mean, origin):
    best, worse = Plan(**ONE), Plan(**OTHER)
    advice = ThresholdStrategy().advise([PlanRecord(worse, 1, 2), PlanRecord(best, runs, mean)])
    assert (advice.origin, advice.plan) == (origin, None if origin == "new" else best)


async def test_a_task_goes_from_new_to_refined_to_reused_across_restarts(tmp_path):
    model = Model(plan=[ONE, ONE, ONE, OTHER], score=[marks(9)] * 3 + [marks(10)])
    origins = []
    for _ in range(5):
        with SqlitePlanStore(tmp_path / "plans.db") as store:
            origins.append((await planner_on(model, store=store).run(TASK)).origin)
    assert origins == ["new", "new", "new", "refined", "reused"]
    assert ["Do only." in prompt for prompt in model.prompts("plan")] == [False, False, False, True]
    assert not any(
        b"PRIVATE" in file.read_bytes() or b"Text." in file.read_bytes() for file in tmp_path.iterdir()
    )


async def test_a_reused_plan_whose_scores_fall_stops_being_reused(store):
    planner = planner_on(Model(plan=[ONE], score=[marks(9.5)] * 4 + [marks(5)]), store=store)
    origins = [(await planner.run(TASK)).origin for _ in range(7)]
    assert origins == ["new", "new", "new", "reused", "reused", "refined", "new"]


async def test_a_template_is_the_requirements_and_the_set_of_names_in_a_namespace(store):
    planner = planner_on(Model(plan=[ONE]), store=store)
    await planner.run(TASK)
    assert await scores(planner, PlanTask(TASK.requirements, {"b": "x", "a": "y"})) == [("only", 1, 9)]
    assert await scores(planner, PlanTask(TASK.requirements, {"a": "x", "c": "y"})) == []
    assert await scores(planner, PlanTask("Rank the offers.", TASK.materials)) == []
    with call_options(namespace="acme"):
        assert await scores(planner) == []
        await planner.delete(TASK)
    assert len(await scores(planner)) == 1


async def test_scores_are_corrected_and_plans_are_deleted(store):
    planner = planner_on(Model(plan=[ONE, OTHER]), store=store)
    first, second = await planner.run(TASK), await planner.run(TASK)
    await planner.rescore(first.run_id, 2)
    assert await scores(planner) == [("other", 1, 9), ("only", 1, 2)]
    assert (await planner.run(TASK, run_id=first.run_id)).score == 2
    with pytest.raises(ConfigurationError, match="run_id must be"):
        await planner.rescore(first, 5)
    with pytest.raises(ConfigurationError, match=r"record\.plan"):
        await planner.delete(TASK, (await planner.plans(TASK))[0])
    await planner.delete(TASK, second.plan)
    assert await scores(planner) == [("only", 1, 2)]
    with pytest.raises(RunError):
        await planner.rescore(second.run_id, 5)
    await planner.delete(TASK)
    assert await scores(planner) == []


async def test_the_users_function_scores_and_the_users_strategy_advises():
    class Always:
        def advise(self, history):
            return SimpleNamespace(origin="reused", plan=history[0].plan if history else Plan(**ONE))

    model = Model()
    outcome = await planner_on(model, strategy=Always(), score=lambda task, value: len(value)).run(TASK)
    assert (outcome.origin, outcome.score, model.prompts("plan"), model.prompts("score")) == (
        "reused",
        5,
        [],
        [],
    )
    with pytest.raises(ConfigurationError, match="0 to 10"):
        await planner_on(model, score=lambda task, value: 11).run(TASK)


@pytest.mark.parametrize("role", ["execute", "score"])
async def test_a_providers_failure_costs_the_plan_nothing_and_the_task_can_go_on(store, role):
    model = Model(plan=[ONE])
    working, model.script[role] = model.script[role], [lambda _: ProviderError("No key.", status=401)]
    planner = planner_on(model, store=store, retries=0)
    with pytest.raises(PlanError, match="No key"):
        await planner.run(TASK, run_id="r")
    assert await scores(planner) == []
    model.script[role] = working
    assert (await planner.run(TASK, run_id="r")).score == 9
    assert (await scores(planner), len(model.prompts("plan"))) == ([("only", 1, 9)], 1)


@pytest.mark.parametrize("error", [TokenBudgetExceededError("Too long."), RefusalError("No.")])
async def test_an_input_that_is_over_budget_or_refused_costs_the_plan_nothing(error):
    model = Model(plan=[ONE])
    model.script["execute"] = [lambda _: error]
    planner = planner_on(model, retries=0)
    with pytest.raises(PlanError, match=type(error).__name__):
        await planner.run(TASK)
    assert await scores(planner) == []


async def test_a_spent_allowance_costs_the_plan_nothing_and_the_task_can_go_on():
    planner = planner_on(Model(plan=[ONE]), strategy=ThresholdStrategy(reuse_at=9, min_runs=1), retries=0)
    await planner.run(TASK)
    with call_options(allowance=Allowance(tokens=1)), pytest.raises(PlanError, match="Allowance") as caught:
        await planner.run(TASK)
    assert await scores(planner) == [("only", 1, 9)]
    assert (await planner.run(TASK, run_id=caught.value.run_id)).origin == "reused"


async def test_a_result_outlives_a_scoring_function_that_fails():
    model, given = Model(plan=[ONE]), iter(["good", 7])
    planner = planner_on(model, score=lambda task, value: next(given))
    with pytest.raises(ConfigurationError, match="run_id='r'"):
        await planner.run(TASK, run_id="r")
    assert ((await planner.run(TASK, run_id="r")).score, len(model.prompts("execute"))) == (7, 1)


async def test_an_interrupted_task_resumes_and_is_scored_once(tmp_path):
    reached = asyncio.Event()

    async def hang(_):
        reached.set()
        await asyncio.Future()

    async def attempt(model, task=TASK):
        with (
            SqlitePlanStore(tmp_path / "all.db") as store,
            closing(SqliteRunStore(tmp_path / "all.db")) as runs,
        ):
            planner = planner_on(model, runs, store=store)
            return await planner.run(task, run_id="r"), await scores(planner)

    first = asyncio.create_task(attempt(Model(plan=[DIAMOND], execute=["L", "R", hang])))
    await reached.wait()
    first.cancel()
    await asyncio.wait([first])
    model = Model()
    for _ in range(2):
        outcome, kept = await attempt(model)
        assert (outcome.value, outcome.origin, kept) == ("Text.", "new", [("left", 1, 9)])
    assert [request.model for request in model.requests] == ["execute", "validate", "score"]
    for other in (PlanTask("Other.", TASK.materials), PlanTask(TASK.requirements, {"a": "new", "b": "new"})):
        with pytest.raises(RunError, match="another"):
            await attempt(model, other)


def test_several_processes_share_one_store(tmp_path):
    source = """
import asyncio, sys
from tests.support.planning import TASK, Model, planner_on
from tramai.planner import SqlitePlanStore
planner = planner_on(Model(), store=SqlitePlanStore(sys.argv[1]))
for _ in range(5):
    asyncio.run(planner.run(TASK))
"""
    processes = [subprocess.Popen([sys.executable, "-c", source, tmp_path / "plans.db"]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    with SqlitePlanStore(tmp_path / "plans.db") as store:
        assert asyncio.run(scores(planner_on(Model(), store=store))) == [("left", 15, 9)]


def test_a_newer_store_is_refused_untouched(tmp_path):
    SqlitePlanStore(path := tmp_path / "plans.db").close()
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE tramai_formats SET version = 99")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="newer"):
        SqlitePlanStore(path)
    assert path.read_bytes() == before

import pytest
from pydantic import BaseModel, field_validator

from tests.support.planning import ROLES, TASK, Model
from tramai import ProviderError, TramaiEngine
from tramai.planner import STAGES, PlanError, Planner, PlanTask


class Choice(BaseModel):
    name: str

    @field_validator("name")
    @classmethod
    def known(cls, name):
        assert name in "ab", "name one of the offers"
        return name


async def test_a_task_runs_and_resumes_on_a_worker_that_has_the_planners_stages(queue):
    replies = [
        "L",
        "R",
        lambda _: ProviderError("No key.", status=401),
        {"name": "b"},
        "L",
        "R",
        {"name": "c"},
    ]
    model, task = Model(execute=replies), PlanTask("Choose.", TASK.materials, output=Choice)
    planner = Planner(await queue.serve(engine=TramaiEngine(model), stages=STAGES), models=ROLES, retries=0)
    with pytest.raises(PlanError, match="No key"):
        await planner.run(task, run_id="r")
    outcome = await planner.run(task, run_id="r")
    assert (outcome.value, outcome.score, len(model.prompts("execute"))) == (Choice(name="b"), 9, 4)

    # The worker has only the type's schema, so its own validators speak last.
    with pytest.raises(PlanError, match="name one of the offers"):
        await planner.run(task)
    assert [(record.runs, record.mean_score) for record in await planner.plans(task)] == [(2, 4.5)]

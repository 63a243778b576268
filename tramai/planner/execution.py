"""Runs a plan on a task, and scores the result. Nothing here is stored."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from tramai.concurrency.threads import call_plugin
from tramai.core.usage import NO_USAGE, total_cost
from tramai.flow import lifecycle
from tramai.flow.results import Completed, Failed, RunBusyError, RunError, RunResult
from tramai.flow.values import Codec
from tramai.planner.endings import is_the_plans_fault, plan_error, with_typed_value
from tramai.planner.feedback import FailedChecks
from tramai.planner.flows import plan_flow
from tramai.planner.plan import Plan
from tramai.planner.stages import Job, Tools
from tramai.planner.strategy import check_score
from tramai.planner.task import PlanTask, PlanTrial
from tramai.service.arguments import as_text
from tramai.tools.functions import function_tool


class Runner(Protocol):
    async def run(self, flow: Any, input: Any, *, run_id: str, on_event: Any = None) -> RunResult[Any]: ...

    async def resume(self, flow: Any, run_id: str, *, on_event: Any = None) -> RunResult[Any]: ...


class Execution:
    def __init__(
        self,
        runner: Runner,
        scorer: Callable[[PlanTask[Any], Any], Any] | None,
        retries: int,
        tools: Tools,
        shared: Mapping[str, Any],
    ) -> None:
        self._runner, self._scorer, self._retries, self._shared = runner, scorer, retries, shared
        self._tools = tools
        made = [each if isinstance(each, str) else function_tool(each) for each in tools]
        self._tool_names = [each if isinstance(each, str) else each.name for each in made]
        self.tool_lines = [
            each if isinstance(each, str) else f"{each.name}: {each.description}" for each in made
        ]

    async def run(
        self, task: PlanTask[Any], plan: Plan, run_id: str, again: bool, checks: FailedChecks | None
    ) -> RunResult[Any]:
        """With `again`, a run that failed for a reason outside the plan is resumed."""
        output = None if task.output is str else task.output
        job = Job(
            requirements=task.requirements,
            materials={name: as_text(task.materials[name]) for name in sorted(task.materials)},
            plan=plan,
            output_schema=result_schema(task),
            tools=self._tool_names,
            **self._shared,
        )
        flow = plan_flow(plan, output, self._retries, scored=self._scorer is None, tools=self._tools)
        # Without defaults, so that a run which an earlier release began is given the input that it had.
        given = job.model_dump(mode="json", exclude_defaults=True)
        result = await self._runner.run(flow, given, run_id=run_id, on_event=checks)
        if again and isinstance(result, Failed) and not is_the_plans_fault(result):
            try:
                return await self._runner.resume(flow, run_id, on_event=checks)
            except RunError as error:  # with no journal, that was the second try already
                if isinstance(error, RunBusyError):
                    raise
        return result

    async def trial(self, plan: Plan | None, tasks: Sequence[PlanTask[Any]]) -> PlanTrial:
        scores, results = [], list[RunResult[Any]]()
        for task in tasks:
            run_id = lifecycle.new_run_id(None)
            results.append(await self.run(task, plan or Plan(nodes=()), run_id, False, None))
            result = with_typed_value(results[-1], task)
            if isinstance(result, Completed):
                scores.append(await self.score(task, result))
            elif not (isinstance(result, Failed) and is_the_plans_fault(result)):
                raise plan_error("The comparison", run_id, result)
        return PlanTrial(
            plan=plan,
            mean_score=round(sum(scores) / len(tasks), 9),
            usage=sum((each.usage for each in results), NO_USAGE),
            cost=total_cost(each.cost for each in results),
        )

    async def score(self, task: PlanTask[Any], result: Completed[Any]) -> float:
        if self._scorer is None:
            return float(result.output["score"] or 0.0)
        return check_score("A score", await call_plugin(self._scorer, task, result.output["value"]))


def result_schema(task: PlanTask[Any]) -> dict[str, Any] | None:
    schema = task.schema if task.output in (None, str) else Codec(task.output).schema
    return None if schema is None else dict(schema)

"""`Planner`: advise, plan, run, score, remember."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, get_args

from tramai.concurrency.bounded_threads import call_store
from tramai.concurrency.threads import call_plugin, resolved
from tramai.core.checks import broken, mistakes, suggest
from tramai.core.errors import ConfigurationError
from tramai.core.protocols.memory import scoped
from tramai.core.usage import total_cost
from tramai.flow import lifecycle
from tramai.flow.results import Completed, Failed, RunBusyError, RunError, RunResult
from tramai.flow.values import Codec
from tramai.planner.endings import is_the_plans_fault, plan_error, with_typed_value
from tramai.planner.flows import plan_flow, planning_flow
from tramai.planner.plan import Plan, plan_problems
from tramai.planner.services import LANGUAGES
from tramai.planner.stages import Brief, Job
from tramai.planner.store import Assignment, InMemoryPlanStore, PlanStore
from tramai.planner.strategy import PlanRecord, Strategy, ThresholdStrategy, check_score
from tramai.planner.task import Origin, PlanOutcome, PlanTask, T, template_of
from tramai.service.arguments import as_text
from tramai.service.options import CURRENT
from tramai.service.settings import is_models

ROLES = ("plan", "execute", "validate", "score")
MOST_NODES, MOST_RETRIES = 50, 10

_THRESHOLDS = ThresholdStrategy()


class _Runner(Protocol):
    async def run(self, flow: Any, input: Any, *, run_id: str) -> RunResult[Any]: ...

    async def resume(self, flow: Any, run_id: str) -> RunResult[Any]: ...


class Planner:
    """Plans belong to the current namespace. `score(task, value)`, plain or async, replaces the model's."""

    def __init__(
        self,
        runner: _Runner,
        *,
        store: PlanStore | None = None,
        strategy: Strategy = _THRESHOLDS,
        models: Mapping[str, str | Sequence[str]] | None = None,
        score: Callable[[PlanTask[Any], Any], Any] | None = None,
        language: Literal["en", "zh"] = "en",
        max_nodes: int = 8,
        retries: int = 2,
    ) -> None:
        is_store = isinstance(store, PlanStore | None)
        is_strategy = hasattr(strategy, "advise") and not isinstance(strategy, type)
        is_by_role = isinstance(models, Mapping | None)
        rules = {
            "The first argument must be a runner, as in FlowRunner(engine).": not hasattr(runner, "resume"),
            'store must be a plan store, such as SqlitePlanStore("plans.db").': not is_store,
            "strategy must be an object with advise(history), as in ThresholdStrategy().": not is_strategy,
            'models must be a dictionary by role, as in {"plan": "smart"}.': not is_by_role,
            "score must be a function of the task and its result.": score is not None and not callable(score),
            f"language must be one of {', '.join(LANGUAGES)}.": language not in LANGUAGES,
            f"max_nodes must be 1 to {MOST_NODES}.": not _is_within(max_nodes, 1, MOST_NODES),
            f"retries must be 0 to {MOST_RETRIES}.": not _is_within(retries, 0, MOST_RETRIES),
        }
        for role, model in models.items() if isinstance(models, Mapping) else ():
            rules[f"There is no role {role!r}. {suggest(str(role), ROLES)}"] = role not in ROLES
            rules[f"The model for {role!r} must be a name or a list of names."] = not is_models(model)
        if problems := broken(rules):
            raise mistakes("The Planner", problems)
        self._runner, self._store, self._strategy = runner, store or InMemoryPlanStore(), strategy
        self._scorer, self._max_nodes, self._retries = score, max_nodes, retries
        self._shared: dict[str, Any] = {"language": language, "models": dict(models or {})}

    async def run(self, task: PlanTask[T], *, run_id: str | None = None) -> PlanOutcome[T]:
        """Do the task, or raise `PlanError`. With the same `run_id`, an interrupted task goes on."""
        run_id, template = lifecycle.new_run_id(run_id), _template(task)
        run, results = _scoped(run_id), list[RunResult[Any]]()
        known: Assignment | None = await call_store(self._store._find, run)
        if known is None:
            origin, plan = await self._choose(task, template, run_id, results)
        assigned: Assignment = known or await call_store(
            self._store._assign, run, Assignment(template, plan, origin)
        )
        if assigned.template != template:
            raise RunError(f"The run {run_id!r} began with another task. Use a new run_id.")

        result = await self._execute(task, assigned, run_id, again=known is not None and known.score is None)
        result = with_typed_value(result, task)
        if not isinstance(result, Completed):
            if isinstance(result, Failed) and is_the_plans_fault(result):
                await call_store(self._store._score, run, 0.0, False)
            raise plan_error("The task", run_id, result)
        value, score = result.output["value"], result.output["score"]
        if assigned.score is None and self._scorer is not None:
            try:
                score = check_score("A score", await call_plugin(self._scorer, task, value))
            except Exception as error:
                error.add_note(f"The result is not scored yet. Run the task again with run_id={run_id!r}.")
                raise
        kept = await call_store(self._store._score, run, score or 0.0, False)
        return PlanOutcome(
            value=value,
            score=score if kept is None else kept,  # None if its plan was deleted meanwhile
            plan=assigned.plan,
            origin=assigned.origin,
            run_id=run_id,
            usage=sum((each.usage for each in results), result.usage),
            cost=total_cost(each.cost for each in (*results, result)),
        )

    async def plans(self, task: PlanTask[Any]) -> list[PlanRecord]:
        """The scored plans of the task's template, the best first."""
        return list(await call_store(self._store._history, _template(task)))

    async def delete(self, task: PlanTask[Any], plan: Plan | None = None) -> None:
        """Delete one plan of the task's template with its scores, or all of them."""
        if not isinstance(plan, Plan | None):
            raise ConfigurationError(f"Pass a Plan, such as record.plan, not a {type(plan).__name__}.")
        await call_store(self._store._delete, _template(task), plan)

    async def rescore(self, run_id: str, score: float) -> None:
        """Replace a run's score."""
        run = _scoped(lifecycle.checked_id("run_id", run_id))
        if await call_store(self._store._score, run, check_score("score", score), True) is None:
            raise RunError(f"The plan store has no run {run_id!r}. Check the id and the namespace.")

    async def _choose(
        self, task: PlanTask[Any], template: str, run_id: str, results: list[RunResult[Any]]
    ) -> tuple[Origin, Plan]:
        advice = await resolved(self._strategy.advise(await call_store(self._store._history, template)))
        origin: Any = getattr(advice, "origin", None)
        names = sorted(task.materials)
        start = None if origin == "new" else getattr(advice, "plan", None)
        if origin not in get_args(Origin) or (origin != "new" and not isinstance(start, Plan)):
            raise ConfigurationError(
                'advise must give an origin of "new", or "refined" or "reused" with a plan.'
            )
        if origin == "reused" and start is not None:
            if problems := plan_problems(start, names, MOST_NODES):
                raise mistakes("The plan that the strategy chose", problems)
            return origin, start
        brief = Brief(
            requirements=task.requirements,
            materials=names,
            max_nodes=self._max_nodes,
            start=start,
            **self._shared,
        )
        # A run of its own each time: the advice, and so the input, may differ after an interruption.
        planning_id = f"{run_id[:400]}.plan-{uuid.uuid4().hex[:8]}"
        result = await self._runner.run(planning_flow(), brief.model_dump(mode="json"), run_id=planning_id)
        if not isinstance(result, Completed):
            raise plan_error("Planning", run_id, result)
        results.append(result)
        return origin, Plan.model_validate(result.output)

    async def _execute(
        self, task: PlanTask[Any], assigned: Assignment, run_id: str, *, again: bool
    ) -> RunResult[Any]:
        output = None if task.output is str else task.output
        schema = task.schema if output is None else Codec(output).schema
        job = Job(
            requirements=task.requirements,
            materials={name: as_text(task.materials[name]) for name in sorted(task.materials)},
            plan=assigned.plan,
            output_schema=None if schema is None else dict(schema),
            **self._shared,
        )
        flow = plan_flow(assigned.plan, output, self._retries, scored=self._scorer is None)
        result = await self._runner.run(flow, job.model_dump(mode="json"), run_id=run_id)
        if again and isinstance(result, Failed) and not is_the_plans_fault(result):
            try:
                return await self._runner.resume(flow, run_id)
            except RunError as error:  # with no journal, that was the second try already
                if isinstance(error, RunBusyError):
                    raise
        return result


def _scoped(name: str) -> str:
    return scoped(CURRENT.get().namespace, name)


def _template(task: PlanTask[Any]) -> str:
    if not isinstance(task, PlanTask):
        raise ConfigurationError(f"Pass a PlanTask(requirements, materials), not a {type(task).__name__}.")
    return _scoped(template_of(task))


def _is_within(value: object, least: int, most: int) -> bool:
    return isinstance(value, int) and least <= value <= most

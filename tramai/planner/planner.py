"""`Planner`: advise, plan, run, score, remember."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Literal

from tramai.concurrency.bounded_threads import call_store
from tramai.concurrency.threads import resolved
from tramai.core.checks import broken, mistakes, suggest
from tramai.core.errors import ConfigurationError
from tramai.core.pool import Pool, as_list
from tramai.core.protocols.memory import scoped
from tramai.core.usage import total_cost
from tramai.flow import lifecycle
from tramai.flow.results import Completed, Failed, RunError, RunResult
from tramai.planner.endings import is_the_plans_fault, plan_error, with_typed_value
from tramai.planner.execution import Execution, Runner, result_schema
from tramai.planner.feedback import MOST_RUNS, FailedChecks, remarks
from tramai.planner.flows import planning_flow
from tramai.planner.plan import Plan, plan_problems
from tramai.planner.services import LANGUAGES
from tramai.planner.stages import Brief, Tools
from tramai.planner.store import Assignment, InMemoryPlanStore, PlanStore
from tramai.planner.strategy import PlanRecord, Strategy, ThresholdStrategy, check_score
from tramai.planner.task import Origin, PlanOutcome, PlanTask, PlanTrial, T, template_of
from tramai.service.arguments import as_text
from tramai.service.options import CURRENT, call_options
from tramai.service.settings import is_models

ROLES = ("plan", "execute", "validate", "score")
MOST_NODES, MOST_RETRIES = 50, 10

_THRESHOLDS = ThresholdStrategy()
_ADVISED = ("new", "refined", "reused")
_PINNED: Origin = "pinned"


class Planner:
    """Has a model split a task into nodes, runs and checks them as a flow, and reuses plans that score well.

        outcome = await Planner(FlowRunner(engine)).run(PlanTask("Review this offer.", {"offer": text}))

    Plans belong to the current namespace.

    Args:
        runner: Runs each plan, and has the engine whose models are called.
        store: Keeps plans and their scores. By default they last as long as the process.
        strategy: Decides when to plan anew, to refine a plan, or to reuse one.
        models: A model for each of the roles "plan", "execute", "validate" and "score".
        score: `score(task, value)`, plain or async, gives 0 to 10 in place of a model's score.
        language: That of the planner's own prompts.
        max_nodes: The most nodes in a plan, up to 50.
        retries: Further attempts at a node whose result fails its check, up to 10.
        tools: Functions, or names of the engine's tools, that every node may call.

    Raises:
        ConfigurationError: An argument is not valid.
    """

    def __init__(
        self,
        runner: Runner,
        *,
        store: PlanStore | None = None,
        strategy: Strategy = _THRESHOLDS,
        models: Mapping[str, str | Sequence[str]] | None = None,
        score: Callable[[PlanTask[Any], Any], Any] | None = None,
        language: Literal["en", "zh"] = "en",
        max_nodes: int = 8,
        retries: int = 2,
        tools: Tools = (),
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
            "tools must be a list of functions or tool names.": not isinstance(tools, list | tuple),
        }
        for role, model in models.items() if isinstance(models, Mapping) else ():
            rules[f"There is no role {role!r}. {suggest(str(role), ROLES)}"] = role not in ROLES
            rules[f"The model for {role!r} must be a name or a list of names."] = not is_models(model)
            rules[
                f"Plans keep the model for {role!r} by name, so give its Pool an alias in the registry."
            ] = is_models(model) and any(isinstance(each, Pool) for each in as_list(model))
        if problems := broken(rules):
            raise mistakes("The Planner", problems)
        self._runner, self._store, self._strategy = runner, store or InMemoryPlanStore(), strategy
        self._max_nodes = max_nodes
        self._shared: dict[str, Any] = {"language": language, "models": dict(models or {})}
        self._execution = Execution(runner, score, retries, tuple(tools), self._shared)

    async def run(
        self, task: PlanTask[T], *, run_id: str | None = None, plan: Plan | None = None
    ) -> PlanOutcome[T]:
        """Do the task.

        Args:
            task: Its requirements and materials.
            run_id: With the same one, an interrupted task goes on.
            plan: A plan to use as it is, in place of the strategy's choice. It is scored like any other.

        Raises:
            PlanError: The task gave no result.
            ConfigurationError: `plan` cannot run on the task's materials.
        """
        run_id, template = lifecycle.new_run_id(run_id), _template(task)
        run, results = _scoped(run_id), list[RunResult[Any]]()
        if plan is not None:
            _check_runnable("The pinned plan", plan, task)
        assigned: Assignment | None = await call_store(self._store._find, run)
        again = assigned is not None and assigned.score is None
        if assigned is None:
            chosen = await self._choose(task, template, run_id, results) if plan is None else (_PINNED, plan)
            assigned = await call_store(self._store._assign, run, Assignment(template, chosen[1], chosen[0]))
        assert assigned is not None
        if assigned.template != template or plan not in (None, assigned.plan):
            raise RunError(f"The run {run_id!r} began with another task or plan. Use a new run_id.")

        checks = FailedChecks(assigned.plan)
        result = with_typed_value(await self._execution.run(task, assigned.plan, run_id, again, checks), task)
        if not isinstance(result, Completed):
            if isinstance(result, Failed) and is_the_plans_fault(result):
                await self._keep_remarks(task, assigned, run, checks, {})
                await call_store(self._store._score, run, 0.0, False)
            raise plan_error("The task", run_id, result)
        await self._keep_remarks(task, assigned, run, checks, result.output)
        value, score = result.output["value"], result.output["score"]
        if assigned.score is None:
            try:
                score = await self._execution.score(task, result)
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

    async def compare(self, tasks: Sequence[PlanTask[Any]]) -> list[PlanTrial]:
        """Run each stored plan, and one plain call, on the same tasks, to see whether planning pays.

        The runs are made one after another, with no cache, and their scores are not stored.

        Args:
            tasks: Tasks with the same requirements and the same names of materials.

        Returns:
            A trial for each plan and one for the plain call: the best first, and of equals the cheapest.

        Raises:
            PlanError: A run failed for a reason that is not its plan's, such as an outage.
        """
        if not isinstance(tasks, list | tuple) or len({_template(task) for task in tasks}) != 1:
            raise ConfigurationError(
                "compare takes a list of one or more tasks with the same requirements and names of materials."
            )
        plans = [None, *(record.plan for record in await self.plans(tasks[0]))]
        # A stored plan has often run on these tasks before, so a cache would make it look free.
        with call_options(cacheable=False) if CURRENT.get().values.get("cacheable") else nullcontext():
            trials = [await self._execution.trial(plan, tasks) for plan in plans]
        return sorted(trials, key=lambda each: (-each.mean_score, each.cost or 0, each.usage.total_tokens))

    async def plans(self, task: PlanTask[Any]) -> list[PlanRecord]:
        """The scored plans of the task's template, the best first."""
        return list(await call_store(self._store._history, _template(task)))

    async def delete(self, task: PlanTask[Any], plan: Plan | None = None) -> None:
        """Delete one plan of the task's template with its scores, or all of them."""
        if not isinstance(plan, Plan | None):
            raise ConfigurationError(f"Pass a Plan, such as record.plan, not {type(plan).__name__}.")
        await call_store(self._store._delete, _template(task), plan)

    async def rescore(self, run_id: str, score: float) -> None:
        """Replace the score of the run `run_id` with `score`, from 0 to 10, as after a person's review.

        Raises:
            RunError: The store has no such run in this namespace.
        """
        run = _scoped(lifecycle.checked_id("run_id", run_id))
        if await call_store(self._store._score, run, check_score("score", score), True) is None:
            raise RunError(f"The plan store has no run {run_id!r}. Check the id and the namespace.")

    async def _keep_remarks(
        self,
        task: PlanTask[Any],
        assigned: Assignment,
        run: str,
        checks: FailedChecks,
        output: Mapping[str, Any],
    ) -> None:
        contents = [as_text(each) for each in (*task.materials.values(), output.get("value", ""))]
        known = [task.requirements, assigned.plan.model_dump_json()]
        said = remarks(output.get("reason", ""), checks.found, contents=contents, known=known)
        if said and assigned.score is None:
            await call_store(self._store._remark, run, said)

    async def _choose(
        self, task: PlanTask[Any], template: str, run_id: str, results: list[RunResult[Any]]
    ) -> tuple[Origin, Plan]:
        advice = await resolved(self._strategy.advise(await call_store(self._store._history, template)))
        origin: Any = getattr(advice, "origin", None)
        start = None if origin == "new" else getattr(advice, "plan", None)
        if origin not in _ADVISED or (origin != "new" and not isinstance(start, Plan)):
            raise ConfigurationError(
                'advise must give an origin of "new", or "refined" or "reused" with a plan.'
            )
        if origin == "reused" and start is not None:
            _check_runnable("The plan that the strategy chose", start, task)
            return origin, start
        said = await call_store(self._store._remarks, template, start, MOST_RUNS) if start else []
        brief = Brief(
            requirements=task.requirements,
            materials=sorted(task.materials),
            max_nodes=self._max_nodes,
            start=start,
            remarks=list({str(each): each for run in said for each in run}.values()),
            output_schema=result_schema(task),
            tools=self._execution.tool_lines,
            **self._shared,
        )
        # A run of its own each time: the advice, and so the input, may differ after an interruption.
        planning_id = f"{run_id[:400]}.plan-{uuid.uuid4().hex[:8]}"
        result = await self._runner.run(planning_flow(), brief.model_dump(mode="json"), run_id=planning_id)
        if not isinstance(result, Completed):
            raise plan_error("Planning", run_id, result)
        results.append(result)
        return origin, Plan.model_validate(result.output)


def _check_runnable(subject: str, plan: object, task: PlanTask[Any]) -> None:
    if not isinstance(plan, Plan):
        raise ConfigurationError(f"Pass a Plan, such as outcome.plan, not {type(plan).__name__}.")
    if problems := plan_problems(plan, sorted(task.materials), MOST_NODES):
        raise mistakes(subject, problems)


def _scoped(name: str) -> str:
    return scoped(CURRENT.get().namespace, name)


def _template(task: PlanTask[Any]) -> str:
    if not isinstance(task, PlanTask):
        raise ConfigurationError(f"Pass a PlanTask(requirements, materials), not {type(task).__name__}.")
    return _scoped(template_of(task))


def _is_within(value: object, least: int, most: int) -> bool:
    return isinstance(value, int) and least <= value <= most

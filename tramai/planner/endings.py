"""What the end of a flow's run means for a task."""

from dataclasses import replace
from typing import Any

from tramai.core.errors import (
    ConfigurationError,
    DeadlineExceededError,
    ProviderError,
    RefusalError,
    StoreError,
    TokenBudgetExceededError,
)
from tramai.flow.results import Cancelled, Completed, Failed, Failure, RunResult
from tramai.flow.values import Codec
from tramai.planner.task import PlanError, PlanTask

# Failures that say nothing about the plan.
_OUTSIDE = (
    ProviderError,
    DeadlineExceededError,
    TokenBudgetExceededError,
    RefusalError,
    StoreError,
    ConfigurationError,
)


def with_typed_value(result: RunResult[Any], task: PlanTask[Any]) -> RunResult[Any]:
    """A Temporal worker has only a type's schema, so the type's own validators may refuse the result here."""
    if task.output is None or not isinstance(result, Completed):
        return result
    try:
        return replace(
            result, output=result.output | {"value": Codec(task.output).load(result.output["value"])}
        )
    except ValueError as error:
        return Failed(
            Failure("invalid_output", "END", f"The result is not valid. {error}"), run_id=result.run_id
        )


def is_outside(failure: Failure) -> bool:
    outside: list[type] = list(_OUTSIDE)
    for kind in outside:  # a failure has only the name of its exception's class
        outside += kind.__subclasses__()
    return any(kind.__name__ == failure.error_type for kind in outside)


def is_the_plans_fault(result: Failed) -> bool:
    return not is_outside(result.failure) and not result.failure.step_id.startswith("score#")


def plan_error(what: str, run_id: str, result: RunResult[Any]) -> PlanError:
    if isinstance(result, Failed):
        failure = result.failure
        place = f"{failure.step_id} of the run {result.run_id!r}"
        message = f"{what} failed at {place} ({failure.code}): {failure.message}"
        return PlanError(message, run_id=run_id, failure=failure)
    reason = result.reason if isinstance(result, Cancelled) else ""
    return PlanError(f"{what} was cancelled in the run {result.run_id!r}. {reason}".strip(), run_id=run_id)

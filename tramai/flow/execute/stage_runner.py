"""Runs one step: its attempts, its validator and its recording."""

import asyncio
import contextlib
import inspect
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from tramai.concurrency.threads import in_thread
from tramai.core import logs
from tramai.core.backoff import doubling, keep_trying
from tramai.core.errors import ApprovalRequired, DeadlineExceededError, ProviderError, StoreError
from tramai.core.usage import NO_USAGE, total_cost
from tramai.engine.scope import SCOPE, Scope, Suspended, inside
from tramai.flow.define.graph import Graph
from tramai.flow.define.signatures import wants_context
from tramai.flow.events import DETAILED, Event
from tramai.flow.execute.calls import CallLog, summary_of, traceback_of
from tramai.flow.execute.checkpoints.stage import StageCheckpoints
from tramai.flow.execute.children import Parent, parenting
from tramai.flow.execute.isolation import Exited, in_own_task, without_exit
from tramai.flow.results import Failure, Reject
from tramai.flow.schedule.step import Step
from tramai.flow.schedule.step_context import StepContext
from tramai.flow.values import Json, stored
from tramai.service.options import CURRENT, Options, applied, call_options

_FIRST_WAIT, _LONGEST_WAIT = 0.05, 30.0
_JUDGED = ("rejected", "invalid_output")  # tried again at once, with the reason as feedback


class _Invalid(Exception):
    pass


def _wait(retried: Event, retries_made: int) -> float:
    if retried.data["failure"]["code"] in _JUDGED:
        return 0.0
    return doubling(_FIRST_WAIT, retries_made, _LONGEST_WAIT)


class StageRunner:
    """Both functions are called on the loop that runs the step.

    `emit` takes its lesser events as they happen. `record` takes one, and returns once that is durable.
    """

    def __init__(
        self,
        root: Graph,
        step: Step,
        services: Mapping[type, Any],
        emit: Callable[[Event], None],
        record: Callable[[Event], Awaitable[None]],
    ) -> None:
        self._graph, self._vertex = root.locate(step.stage)
        assert self._vertex.work is not None
        self._work, self._settings = self._vertex.work, self._vertex.work.settings
        self._step, self._services, self._emit, self._record = step, services, emit, record
        self._logs: list[CallLog] = []
        self._thread: asyncio.Task[Any] | None = None
        self._output: Json = None  # of the latest attempt, valid or not
        self._loop = asyncio.get_running_loop()
        self._feedback: str | None = None
        self._over = False
        self._is_attempting = False
        self._attempt_number = 0
        self._checkpoints: StageCheckpoints | None = None

    async def run(self) -> Event:
        step, outer = self._step, SCOPE.get() or Scope()
        scope = Scope(outer.charges, step=(step.run_id, step.id))
        try:
            with parenting(Parent(step.run_id, self._adopt)), inside(scope):
                refusal = await self._take_up() if step.uses_checkpoints(self._settings.checkpoint) else None
                return (
                    await self._attempts()
                    if refusal is None
                    else self._event("step.failed", failure=asdict(refusal))
                )
        except asyncio.CancelledError:
            if self._is_attempting and self._step.recording in DETAILED:
                self._record_calls(self._attempt_number)
            self._emit(self._event("step.stopped", **self._spent()))
            raise
        finally:
            self._over = True
            if self._thread is not None:
                self._thread.cancel()  # the thread itself goes on, and its result is dropped

    async def _take_up(self) -> Failure | None:
        """Go on from the step's earlier checkpoints, or give the reason not to."""
        try:
            checkpoints = self._checkpoints = StageCheckpoints(
                self._step, lambda data: self._record(self._event("step.checkpoint", **data))
            )
        except StoreError as error:
            return Failure("stage_error", self._step.id, str(error), error_type="StoreError")
        self._attempt_number, self._feedback = checkpoints.log.attempt - 1, checkpoints.log.feedback
        await checkpoints.forgive()
        return checkpoints.unknown()

    async def _attempts(self) -> Event:
        outcome = await self._next_attempt()
        if outcome.kind == "step.retried":
            outcome = await keep_trying(
                outcome,
                self._next_attempt,
                retry=lambda event: event.kind == "step.retried",
                wait=_wait,
                stop=lambda *_: False,  # the last attempt ends the step with an event of another kind
                before_sleep=self._before_retry,
            )
        return outcome

    async def _next_attempt(self) -> Event:
        """The event that ends the step, or a `step.retried` if it has a retry left."""
        step, forensic, checkpoints = self._step, self._step.recording == "forensic", self._checkpoints
        attempt = self._attempt_number = self._attempt_number + 1
        try:
            value = self._vertex.input.load(step.input)
        except Exception as error:
            failure = Failure("invalid_input", step.id, f"The input is not valid. {error}")
            return self._event("step.failed", failure=asdict(failure))
        self._logs.append(CallLog())
        self._is_attempting = True
        result, details = await self._attempt(
            value, StepContext(self._graph, step, self._tell, self._feedback, attempt)
        )
        is_waiting = False
        if checkpoints is not None:  # whatever the stage has made of them, these stand
            await checkpoints.log.written()
            unknown = checkpoints.unknown()
            result, is_waiting = unknown or result, unknown is None and bool(checkpoints.requests)
        self._is_attempting = False
        is_last = is_waiting or not self._may_retry(result, attempt)
        if forensic or (is_last and step.recording in DETAILED):
            self._record_calls(attempt)
        if checkpoints is not None and is_waiting:
            return self._event("step.waiting", requests=checkpoints.requests, **self._spent())
        if not isinstance(result, Failure):
            return self._event("step.completed", **result, attempts=attempt, **self._spent())
        if checkpoints is not None:
            is_judged = result.code in _JUDGED
            feedback = self._feedback if not is_judged else None if is_last else result.message
            await checkpoints.failed(1 if is_last else attempt + 1, feedback, is_judged=is_judged)
        failed = {"failure": asdict(result), **(details if forensic else {})}
        if is_last:
            return self._event("step.failed", **failed, attempts=attempt, **self._spent())
        return self._event("step.retried", attempt=attempt, **failed)

    def _may_retry(self, result: object, attempt: int) -> bool:
        if not isinstance(result, Failure) or attempt > (self._settings.retries or 0):
            return False
        return result.code != "outcome_unknown" and result.error_type != ApprovalRequired.__name__

    async def _before_retry(self, retried: Event, *_: float) -> None:
        self._emit(retried)
        if (failure := retried.data["failure"])["code"] in _JUDGED:
            self._feedback = failure["message"]
        elif self._thread is not None:  # two attempts must never run at once
            await asyncio.wait([self._thread])

    async def _attempt(
        self, value: Any, context: StepContext
    ) -> tuple[dict[str, Json] | Failure, dict[str, Json]]:
        """The data of a completed step, or a failure with what a forensic recording keeps of it."""
        self._output = None
        seconds = self._settings.timeout
        timer = None if seconds is None else asyncio.timeout(seconds)
        try:
            async with timer or contextlib.nullcontext():
                with self._options():
                    produce = partial(self._produce, value, context)
                    data = await (
                        produce() if self._checkpoints is None else self._checkpoints.around(produce)
                    )
            if self._is_late(timer):
                raise TimeoutError
            return data, {}
        except (Exception, asyncio.CancelledError, Suspended, BaseExceptionGroup) as error:
            task = asyncio.current_task()
            if task is not None and task.cancelling():
                raise
            failure = self._failure(error, self._is_late(timer))
            is_stopped = self._checkpoints is not None and (
                self._checkpoints.requests or self._checkpoints.unknown()
            )
            if failure.code == "stage_error" and not is_stopped:
                ids: dict[str, Any] = {
                    "run_id": self._step.run_id,
                    "step_id": self._step.id,
                    "attempt": context.attempt,
                }
                logs.log(logs.ERROR, "tramai.stage_failed", **ids, exc_info=error)
            trace = traceback_of(error) if self._step.recording == "forensic" else ""
            return failure, {"output": self._output, "traceback": trace}

    def _is_late(self, timer: asyncio.Timeout | None) -> bool:
        """By the clock too, as the timer cannot fire while a stage blocks the loop."""
        return timer is not None and (timer.expired() or self._loop.time() > (timer.when() or math.inf))

    def _failure(self, error: BaseException, is_late: bool) -> Failure:
        id = self._step.id
        while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:  # from a `TaskGroup`
            error = error.exceptions[0]
        if isinstance(error, Reject):
            return Failure("rejected", id, str(error) or "The output was rejected.", True)
        if isinstance(error, _Invalid):
            return Failure("invalid_output", id, f"The output is not valid. {error}")
        if is_late:
            return Failure("timeout", id, f"The stage took more than {self._settings.timeout:g} s.", True)
        if isinstance(error, Exited):
            message = f"The stage called sys.exit({error.args[0]!r}). Have it return, or raise an exception."
            return Failure("stage_error", id, message, error_type="SystemExit")
        if isinstance(error, ExceptionGroup) and (pauses := error.subgroup(ApprovalRequired)):
            return self._failure(pauses.exceptions[0], is_late)
        name = type(error).__name__
        if isinstance(error, ApprovalRequired):
            tools = ", ".join(dict.fromkeys(each.name for each in error.calls))
            message = (
                f"{name}: {tools} needs approval. To pause the run for it, give the stage checkpoint=True."
            )
            return Failure("stage_error", id, message, error_type=name)
        retryable = (
            error.retryable if isinstance(error, ProviderError) else isinstance(error, DeadlineExceededError)
        )
        return Failure("stage_error", id, f"{name}: {error}", retryable, name)

    async def _produce(self, value: Any, context: StepContext) -> dict[str, Json]:
        fills = {name: self._services[kind] if kind else context for name, kind in self._work.fills.items()}
        output = await self._call(self._work.function, value, **fills)
        try:
            self._output = self._vertex.output.dump(output)
            if self._settings.to_session is not None:
                context.session.update(self._settings.to_session(self._output, context))
            changes = context.session_changes()
        except ValueError as error:
            raise _Invalid(error) from None
        if (validate := self._settings.validate) is not None:
            arguments = [
                self._vertex.output.load(self._output),
                *([context] if wants_context(validate) else []),
            ]
            verdict = await self._call(validate, *arguments)
            if isinstance(verdict, Reject):
                raise verdict
            if verdict is not None and not verdict:
                name = getattr(validate, "__name__", "<lambda>")
                raise Reject(
                    "The validator rejected the output."
                    if name == "<lambda>"
                    else f"The output failed {name}."
                )
        return stored("output", self._output) | changes

    async def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            result = function(*args, **kwargs)
        elif self._settings.timeout is None:
            result = await in_thread(without_exit, function, *args, **kwargs)
        else:
            self._thread = asyncio.create_task(in_thread(without_exit, function, *args, **kwargs))
            self._thread.add_done_callback(lambda task: task.cancelled() or task.exception())
            result = await asyncio.shield(self._thread)
        return await in_own_task(result) if inspect.isawaitable(result) else result

    def _options(self) -> contextlib.AbstractContextManager[None]:
        # A conversation of whoever started the run is not the stage's.
        if self._settings.tools is None and not self._settings.skills:  # nothing to check, and a map has many
            return applied(
                CURRENT.get().under(Options({"conversation_id": None}, observers=(self._logs[-1],)))
            )
        options: dict[str, Any] = {"observers": [self._logs[-1]], "conversation_id": None}
        if self._settings.tools is not None:
            options["tools"] = self._settings.tools
        if self._settings.skills:
            options["instructions"] = "\n\n".join(skill.instructions for skill in self._settings.skills)
        return call_options(**options)

    async def _adopt(self, child: dict[str, Json]) -> None:
        # From another loop this must not wait: the stage may be blocking the step's.
        if asyncio.get_running_loop() is self._loop and not self._over:
            await self._record(self._event("child.started", **child))
        else:
            self._tell("child.started", child)

    def _tell(self, kind: str, data: dict[str, Json]) -> None:
        event = Event(kind, time.time(), self._step.id, self._step.stage, data)

        def emit() -> None:
            if not self._over:  # else it is a thread that outlived its step
                self._emit(event)

        if asyncio._get_running_loop() is self._loop:
            emit()
        else:
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(emit)

    def _record_calls(self, attempt: int) -> None:
        for call in list(self._logs[-1].calls):
            data = call.described(forensic=self._step.recording == "forensic")
            self._emit(self._event("model.called", attempt=attempt, **data))

    def _spent(self) -> dict[str, Json]:
        calls = [call for log in self._logs for call in list(log.calls)]
        if not calls:
            return {}
        reports = [call.report for call in calls]
        usage = sum((report.usage for report in reports), NO_USAGE)
        cost = total_cost(report.cost for report in reports)
        if self._checkpoints is not None:
            usage, cost = self._checkpoints.not_journalled(usage, cost)
        return {"usage": asdict(usage), "cost": cost, **summary_of(calls)}

    def _event(self, kind: str, **data: Json) -> Event:
        return Event(kind, time.time(), self._step.id, self._step.stage, data)

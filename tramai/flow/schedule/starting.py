"""Begins a step that has no result yet: a stage, a pause or a sleep."""

from dataclasses import replace

from tramai.flow.define.graph import Vertex
from tramai.flow.events import DETAILED, Event
from tramai.flow.results import Failure
from tramai.flow.schedule.backend import Backend
from tramai.flow.schedule.history import History
from tramai.flow.schedule.routing import StepFailed
from tramai.flow.schedule.step import Step
from tramai.flow.schedule.waits import Waiting
from tramai.flow.values import Json, restored, stored

MAX_LOSSES = 3  # or a stage that kills its process would be recovered for ever

_ADVICE = "may have had its effect. If not, resume with force=True."


class Starter:
    """`force` reruns stages that must not run twice. `recovering` is for a run that no person resumed."""

    def __init__(self, history: History, backend: Backend, *, force: bool, recovering: bool) -> None:
        self._history, self._backend, self._force, self._recovering = history, backend, force, recovering

    def event(self, kind: str, step: Step, **data: Json) -> Event:
        return Event(kind, self._backend.now(), step.id, step.stage, data)

    async def stage(self, step: Step, *, once: bool) -> Event:
        history = self._history
        if step.id in history.awaited and not self._has_answered_round(step):
            open = self._ask(step)
            await self._backend.commit()
            raise Waiting(open)
        if once and not self._force:
            self._check_never_began(step)
        if self._recovering and history.losses[step.id] >= MAX_LOSSES:
            message = f"The stage's process stopped in each of {MAX_LOSSES} attempts."
            raise StepFailed(Failure("stage_error", step.id, message, True))
        if once:  # so that a crash while the last result is written leaves this outcome known
            await self._backend.commit()
        self._start(step)
        await self._backend.commit()
        if self._force or step.id in history.checkpoints or step.id in history.answers:
            checkpoints, answers = history.checkpoints.get(step.id, ()), history.answers.get(step.id, {})
            step = replace(step, checkpoints=tuple(checkpoints), answers=dict(answers), force=self._force)
        event = await self._backend.perform(step)
        if event.kind == "step.waiting":
            history.add(event)
            return await self.stage(step, once=once)  # which waits, unless answers came while it ran
        return event

    def enter(self, vertex: Vertex, step: Step) -> Json:
        """The valid input of a step that the scheduler carries out itself."""
        try:
            value = vertex.input.dump(vertex.input.load(step.input))
        except Exception as error:
            self._start(step)
            raise StepFailed(Failure("invalid_input", step.id, f"The input is not valid. {error}")) from error
        if step.id not in self._history.unfinished:
            # A sub-flow's type may have filled in defaults, which could be others on a resume.
            is_new = vertex.graph is not None and self._backend.records_values and value != step.input
            self._start(step, **(stored("value", value) if is_new else {}))
        return value

    async def wait(self, vertex: Vertex, step: Step) -> Waiting:
        """Begin a pause or a sleep, unless it has begun."""
        if not self._history.is_waiting(step.id):
            data = stored("value", self.enter(vertex, step))
            is_pause = vertex.seconds is None
            if step.id in self._history.times:  # it was dropped with a sub-flow that failed
                data["due"] = self._history.times[step.id]
            elif (seconds := vertex.timeout if is_pause else vertex.seconds) is not None:
                data["due"] = self._backend.now() + seconds
            self._history.add(self.event("step.paused" if is_pause else "step.sleeping", step, **data))
            await self._backend.commit()
        return Waiting([step.id])

    def input_of(self, step_id: str, value: Json) -> Json:
        """A recorded input stands, such as what a person was shown, whatever would be worked out now."""
        given = self._history.given.get(step_id)
        return restored(given.data, "value") if given and "value" in given.data else value

    def _start(self, step: Step, **data: Json) -> None:
        data |= {"input": step.input} if step.recording in DETAILED else {}
        self._history.add(self.event("step.started", step, **data))

    def _has_answered_round(self, step: Step) -> bool:
        """Calls that run side by side each have a round of their own, and none waits for another's."""
        requests, answers = (
            self._history.awaited[step.id].data["requests"],
            self._history.answers.get(step.id, {}),
        )
        unanswered = {each.get("round") for each in requests if each["id"] not in answers}
        return any(each.get("round") not in unanswered for each in requests)

    def _ask(self, step: Step) -> list[str]:
        """Open the requests of a stage that waits for approvals, and give those that have no answer yet."""
        history, answers = self._history, self._history.answers.get(step.id, {})
        open = [each for each in history.awaited[step.id].data["requests"] if each["id"] not in answers]
        for each in open:
            if each["id"] not in history.requests:
                history.add(self.event("step.paused", step, request=each["id"], value=each["value"]))
        return [each["id"] for each in open]

    def _check_never_began(self, step: Step) -> None:
        if step.id in self._history.unfinished:
            raise StepFailed(Failure("outcome_unknown", step.id, f"The stage was interrupted, and {_ADVICE}"))
        failed = self._history.failed.get(step.id)
        if failed is not None and has_begun(failed):
            failure = Failure(**failed.data["failure"])
            if not failure.message.endswith(_ADVICE):
                failure = replace(failure, message=f"{failure.message[:3800]} The stage {_ADVICE}")
            raise StepFailed(failure, began=True)


def has_begun(failed: Event) -> bool:
    """Whether a stage's own code had run when it failed."""
    return "attempts" in failed.data or "began" in failed.data

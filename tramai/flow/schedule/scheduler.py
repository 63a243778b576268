"""The one scheduler. It is deterministic and does no I/O: a `Backend` runs steps and keeps events."""

import asyncio
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol

from tramai.flow.define.graph import Graph, Vertex
from tramai.flow.events import DETAILED, Event
from tramai.flow.results import Failure
from tramai.flow.schedule.branch import Branch
from tramai.flow.schedule.history import History
from tramai.flow.schedule.meter import Meter
from tramai.flow.schedule.routing import Move, StepFailed, choose
from tramai.flow.schedule.step import Step
from tramai.flow.schedule.step_context import StepContext
from tramai.flow.values import Json


class Backend(Protocol):
    def now(self) -> float: ...

    async def perform(self, step: Step) -> Event:
        """Run a stage, with its retries, and give its `step.completed` or `step.failed` event."""

    async def commit(self) -> None:
        """Return once every event that was added to the history is durable."""


class _Waiting(Exception):
    """A branch can go no further until these pauses are answered."""

    def __init__(self, requests: list[str]) -> None:
        self.requests = requests


@dataclass(frozen=True, slots=True)
class _Frame:
    """One execution of a flow or a sub-flow."""

    graph: Graph
    path: str  # prefix of its stages' paths
    input: Json


class Scheduler:
    """Takes a run as far as it can go. `root` has the notes and the session as they stand."""

    def __init__(
        self, graph: Graph, run_id: str, history: History, backend: Backend, *, force: bool = False
    ) -> None:
        self._graph, self._run_id, self._history, self._backend = graph, run_id, history, backend
        self._force, self._meter = force, Meter()
        self._opening = history.opening.data
        self.root = Branch("", (), self._opening["session"])

    async def run(self) -> Event:
        """The event that ends or pauses the run. The caller adds it, after saving the session."""
        try:
            output = await self._flow(_Frame(self._graph, "", self._opening["input"]), self.root)
        except StepFailed as failed:
            standing = self._standing(failed.failure)
            return self.ending("run.failed", failure=asdict(failed.failure), standing=standing)
        except _Waiting as waiting:
            return self.ending("run.paused", requests=waiting.requests)
        return self.ending("run.completed", output=output)

    def ending(self, kind: str, **data: Json) -> Event:
        return Event(kind, self._backend.now(), data={**data, "notes": list(self.root.notes)})

    def _standing(self, cause: Failure) -> list[str]:
        """Other failed steps that an error route may yet take. A resume must not run them again."""
        return [
            step
            for step, result in self._history.results.items()
            if result.kind == "step.failed"
            and (step, True) not in self._history.routes
            and result.data["failure"]["step_id"] != cause.step_id
            and self._graph.may_handle(result.stage or "", result.data["failure"]["code"])
        ]

    async def _flow(self, frame: _Frame, branch: Branch) -> Json:
        last, output = await self._walk(frame, branch, "START", frame.input)
        try:
            return frame.graph.output.dump(frame.graph.output.load(output))
        except Exception as error:
            message = f"The output of the flow {frame.graph.name!r} is not valid. {error}"
            raise StepFailed(Failure("invalid_output", last, message)) from error

    async def _walk(self, frame: _Frame, branch: Branch, name: str, value: Json) -> tuple[str, Json]:
        """Follow one branch to its end. Gives its last step's id, and its result."""
        last, via, conflict = "", None, None
        while name != "END":
            vertex = frame.graph.vertices[name]
            step = self._step(frame, branch, vertex, value, via)
            last, via = step.id, None
            result = await self._result(frame, branch, vertex, step, conflict)
            move, conflict = self._route(frame, branch, vertex, step, result), None
            await self._backend.commit()
            if frame.graph.spec is not None:
                produced = self._history.results.get(step.id)
                self._meter.charge(step.id, produced and produced.data, move)
            if move is None:
                return last, result
            branch.notes += move.notes
            if move.edge.on_error or move.edge.join:
                via = step
            if move.edge.join is None:
                [(name, value)] = move.sends
                continue
            name, (value, keys) = move.edge.join, await self._fork(frame, branch, step.id, move)
            if keys:
                conflict = f"Branches of {step.id} changed the same session keys: {', '.join(keys)}."
                if name == "END":
                    raise StepFailed(Failure("session_conflict", step.id, conflict))
        return last, value

    def _step(self, frame: _Frame, branch: Branch, vertex: Vertex, value: Json, via: Step | None) -> Step:
        """`via` is the forking or failed step, whose input a join or a handler sees as `received`."""
        id, visit = branch.visit(vertex.name)
        branch.steps += vertex.name != "START"
        if branch.steps > frame.graph.max_steps:
            message = (
                f"The flow {frame.graph.name!r} took more than max_steps={frame.graph.max_steps} on one path."
            )
            raise StepFailed(Failure("max_steps", id, message))
        return Step(
            run_id=self._run_id,
            session_id=self._opening["session_id"],
            recording=self._opening["recording"],
            id=id,
            stage=frame.path + vertex.name,
            visit=visit,
            input=value,
            flow_input=frame.input,
            received=via.input if via else value,
            received_by=via.stage.rpartition("/")[2] if via else vertex.name,
            notes=branch.notes,
            session=branch.session,
        )

    async def _result(
        self, frame: _Frame, branch: Branch, vertex: Vertex, step: Step, conflict: str | None
    ) -> Json | Failure:
        if vertex.name == "START":
            return step.input
        event = self._history.results.get(step.id)
        if event is None:
            try:
                if conflict:
                    raise StepFailed(Failure("session_conflict", step.id, conflict))
                event = await self._execute(frame, branch, vertex, step)
            except StepFailed as failed:
                event = self._event("step.failed", step, failure=asdict(failed.failure))
            self._history.add(event)
        if event.kind == "step.failed":
            return Failure(**event.data["failure"])
        branch.write(event.data.get("changed", {}), event.data.get("removed", ()))
        branch.notes += tuple(event.data.get("notes", ()))
        return event.data["output"]

    async def _execute(self, frame: _Frame, branch: Branch, vertex: Vertex, step: Step) -> Event:
        history, interrupted = self._history, step.id in self._history.unfinished
        once = vertex.work is not None and not vertex.work.settings.rerun
        if once and interrupted and not self._force:
            message = (
                "The stage was interrupted, and may have had its effect. If not, resume with force=True."
            )
            raise StepFailed(Failure("outcome_unknown", step.id, message))
        if vertex.work is not None or not interrupted:
            history.add(
                self._event(
                    "step.started", step, **({"input": step.input} if step.recording in DETAILED else {})
                )
            )
        if vertex.work is not None:
            if once:
                await self._backend.commit()
            return await self._backend.perform(step)
        try:
            value = vertex.input.dump(vertex.input.load(step.input))
        except Exception as error:
            raise StepFailed(Failure("invalid_input", step.id, f"The input is not valid. {error}")) from error
        if vertex.graph is not None:
            return await self._sub_flow(_Frame(vertex.graph, f"{step.stage}/", value), branch, vertex, step)
        if step.id not in history.requests:
            history.add(self._event("step.paused", step, value=value))
        raise _Waiting([step.id])

    async def _sub_flow(self, frame: _Frame, branch: Branch, vertex: Vertex, step: Step) -> Event:
        composes, delegates = vertex.scope == "compose", vertex.scope == "delegate"
        inner = Branch(f"{step.id}/", branch.notes if composes else (), {} if delegates else branch.session)
        data: dict[str, Any] = {"output": await self._flow(frame, inner)}
        if composes:
            data["notes"] = list(inner.notes[len(branch.notes) :])
        if not delegates:
            data["changed"], data["removed"] = inner.writes()
        return self._event("step.completed", step, **data)

    def _route(
        self, frame: _Frame, branch: Branch, vertex: Vertex, step: Step, result: Json | Failure
    ) -> Move | None:
        """This does not wait, so that a step's result and its route are committed together."""

        def context() -> StepContext:
            return StepContext(frame.graph, replace(step, notes=branch.notes, session=branch.session))

        has_failed = isinstance(result, Failure)
        recorded = self._history.routes.get((step.id, has_failed))
        try:
            move = choose(vertex, step.id, result, context, recorded)
        except StepFailed as failed:
            if has_failed:
                raise
            return self._route(frame, branch, vertex, step, failed.failure)
        if move is None and has_failed:
            raise StepFailed(result)
        if move is not None and recorded is None:
            self._history.add(self._event("route.taken", step, **move.record))
        return move

    async def _fork(
        self, frame: _Frame, branch: Branch, step_id: str, move: Move
    ) -> tuple[list[Json], list[str]]:
        """The branches' results in declared order, and the session keys that they conflict on."""
        branches = [branch.fork(f"{step_id}/{index}/") for index in range(len(move.sends))]
        results: list[Json] = [None] * len(branches)
        waiting: dict[int, list[str]] = {}
        pending = iter(enumerate(move.sends))

        async def work() -> None:
            for index, (name, value) in pending:
                try:
                    _, results[index] = await self._walk(frame, branches[index], name, value)
                except _Waiting as paused:
                    waiting[index] = paused.requests
                except BaseException:
                    for _ in pending:  # so that no other worker starts another branch
                        pass
                    raise

        workers = [asyncio.create_task(work()) for _ in range(min(move.edge.limit, len(branches)))]
        try:
            await asyncio.gather(*workers)
        except GeneratorExit:  # its loop was dropped, as a stopped Temporal worker's is, so nothing can wait
            raise
        except BaseException:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
            raise
        if waiting:
            raise _Waiting([request for index in sorted(waiting) for request in waiting[index]])
        return results, branch.join(branches)

    def _event(self, kind: str, step: Step, **data: Json) -> Event:
        return Event(kind, self._backend.now(), step.id, step.stage, data)

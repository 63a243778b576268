"""The one scheduler. It is deterministic and does no I/O: a `Backend` runs steps and keeps events."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from tramai.flow.define.graph import Graph, Vertex
from tramai.flow.events import Event
from tramai.flow.results import Failure
from tramai.flow.schedule.backend import Backend
from tramai.flow.schedule.branch import Branch
from tramai.flow.schedule.fork import Fork
from tramai.flow.schedule.history import History, request_id
from tramai.flow.schedule.meter import Meter
from tramai.flow.schedule.resending import Accepts, Resending, joining
from tramai.flow.schedule.routing import Move, Record, Routing, StepFailed, unrecorded
from tramai.flow.schedule.starting import Starter
from tramai.flow.schedule.step import Step
from tramai.flow.schedule.step_context import StepContext
from tramai.flow.schedule.waits import Waiting, Wakers
from tramai.flow.values import Json, restored, stored


@dataclass(frozen=True, slots=True)
class _Frame:
    """Where a branch is: in one execution of a flow or a sub-flow, and heading for a join or the end."""

    graph: Graph
    path: str  # prefix of its stages' paths
    input: Json
    accepts: Accepts


class Scheduler:
    """Takes a run as far as it can go. `root` has the notes and the session as they stand."""

    def __init__(
        self,
        graph: Graph,
        run_id: str,
        history: History,
        backend: Backend,
        *,
        force: bool = False,
        recovering: bool = False,
    ) -> None:
        self._graph, self._run_id, self._history, self._backend = graph, run_id, history, backend
        self._starter = Starter(history, backend, force=force, recovering=recovering)
        self._meter, self._wakers = Meter(), Wakers(history)
        self._opening = history.opening.data
        self.root = Branch("", (), self._opening["session"])

    async def run(self) -> Event:
        """The event that ends or pauses the run. The caller adds it, after saving the session."""
        history, input = self._history, restored(self._opening, "input")
        while True:
            self.root = Branch("", (), self._opening["session"])
            try:
                output = await self._flow(self._graph, "", input, self.root)
            except StepFailed as failed:
                standing = self._standing(failed.failure)
                return self.ending("run.failed", failure=asdict(failed.failure), standing=standing)
            except Waiting as waiting:
                self.take_up(await self._backend.arrivals())
                if not self._wakers.is_over(waiting.ids):
                    requests = [id for id in waiting.ids if id in history.requests]
                    due = {} if history.due is None else {"due": history.due}
                    return self.ending("run.paused", requests=requests, **due)
            else:
                return self.ending("run.completed", **stored("output", output))

    def take_up(self, arrivals: Iterable[Event]) -> None:
        """Add the events that end waits, and let their branches go on, whatever the others are doing."""
        for event in arrivals:
            if self._history.is_waiting(id := request_id(event)):
                self._history.add(event)
                self._wakers.wake(id)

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

    async def _flow(self, graph: Graph, path: str, input: Json, branch: Branch) -> Json:
        last, output = await self._walk(
            _Frame(graph, path, input, graph.output.accepts), branch, "START", input
        )
        try:
            return graph.output.dump(graph.output.load(output))
        except Exception as error:
            message = f"The output of the flow {graph.name!r} is not valid. {error}"
            raise StepFailed(Failure("invalid_output", last, message)) from error

    async def _walk(self, frame: _Frame, branch: Branch, name: str, value: Json) -> tuple[str, Json]:
        """Follow one branch to its end. Gives its last step's id, and its result.

        Nothing waits between a step's result and its route, so they are committed together, at the
        latest with the start of the next stage.
        """
        last, via, conflict = "", None, None
        while name != "END":
            vertex = frame.graph.vertices[name]
            step = self._step(frame, branch, vertex, value, via)
            last, via = step.id, None
            result = await self._result(frame, branch, vertex, step, conflict)
            move, conflict = await self._route(frame, branch, vertex, step, result), None
            if frame.graph.spec is not None:
                produced = self._history.results.get(step.id)
                self._meter.charge(step.id, produced and produced.data, move)
            if move is None:
                value = result
                break
            branch.notes += move.notes
            if move.is_error or move.join:
                via = step
            if move.join is None:
                [(name, value)] = move.sends
                continue
            name, (value, keys) = move.join, await self._fork(frame, branch, step.id, move)
            if keys:
                conflict = f"Branches of {step.id} changed the same session keys: {', '.join(keys)}."
                if name == "END":
                    raise StepFailed(Failure("session_conflict", step.id, conflict))
        return last, value

    def _step(self, frame: _Frame, branch: Branch, vertex: Vertex, value: Json, via: Step | None) -> Step:
        """`via` is the forking or failed step, whose input a join or a handler sees as `received`."""
        id, visit = branch.visit(vertex.name)
        branch.steps += vertex.name != "START"
        if branch.steps > frame.graph.max_steps and id not in self._history.stages:
            message = (
                f"The flow {frame.graph.name!r} took more than max_steps={frame.graph.max_steps} on one path."
            )
            raise StepFailed(Failure("max_steps", id, message))
        value = self._starter.input_of(id, value)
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
                if vertex.work is not None:
                    event = await self._starter.stage(step, once=not vertex.work.settings.rerun)
                elif vertex.graph is not None:
                    event = await self._sub_flow(vertex.graph, branch, vertex, step)
                else:
                    raise await self._starter.wait(vertex, step)
            except StepFailed as failed:
                began = {"began": True} if failed.began else {}
                event = self._starter.event("step.failed", step, failure=asdict(failed.failure), **began)
            self._history.add(event)
        if event.kind == "step.failed":
            return Failure(**event.data["failure"])
        branch.write(event.data.get("changed", {}), event.data.get("removed", ()))
        branch.notes += tuple(event.data.get("notes", ()))
        return restored(event.data, "output")

    async def _sub_flow(self, graph: Graph, branch: Branch, vertex: Vertex, step: Step) -> Event:
        composes, delegates = vertex.scope == "compose", vertex.scope == "delegate"
        input = self._starter.enter(vertex, step)
        inner = Branch(f"{step.id}/", branch.notes if composes else (), {} if delegates else branch.session)
        data: dict[str, Any] = stored("output", await self._flow(graph, f"{step.stage}/", input, inner))
        if composes:
            data["notes"] = list(inner.notes[len(branch.notes) :])
        if not delegates:
            data["changed"], data["removed"] = inner.writes()
        return self._starter.event("step.completed", step, **data)

    async def _route(
        self, frame: _Frame, branch: Branch, vertex: Vertex, step: Step, result: Json | Failure
    ) -> Move | None:
        """The move after an output or a failure, or `None` if the branch ends here."""

        def context() -> StepContext:
            return StepContext(frame.graph, replace(step, notes=branch.notes, session=branch.session))

        async def take(result: Json | Failure, **more: Json) -> Move | None:
            return await self._take(frame, branch, step, Routing(vertex, step.id, result, context), more)

        cause = {}
        if not isinstance(result, Failure):
            if step.id in self._history.ended:
                return None
            try:  # a failure of the routes themselves stands once an error route has taken it
                if handled := self._history.routes.get((step.id, True), {}).get("failure"):
                    raise StepFailed(Failure(**handled))
                return await take(result)
            except StepFailed as failed:
                result, cause = failed.failure, {"failure": asdict(failed.failure)}
        if (move := await take(result, **cause)) is None:
            raise StepFailed(result)
        return move

    async def _take(
        self, frame: _Frame, branch: Branch, step: Step, routing: Routing, more: Record
    ) -> Move | None:
        history, backend = self._history, self._backend
        recorded = history.routes.get((step.id, routing.failure is not None))
        if (choice := recorded or routing.choose()) is None:
            return None
        values: Record = {}
        uses = routing.vertex.edges[choice["route"]].hooks
        hooks = unrecorded(uses, choice)
        if recorded is None:
            values = await backend.decide(step.id, partial(routing.values, choice, hooks)) if hooks else {}
        elif hooks or (history.has_refusal and ("sent" in recorded or "send" in uses)):
            again = Resending(frame.graph, history, branch, routing, recorded)
            if hooks:
                values = await backend.decide(step.id, partial(again.recovered, hooks))
            elif again.has_open_target():
                values = await backend.decide(step.id, partial(again.mended, frame.accepts))
            if values:
                choice = {key: value for key, value in recorded.items() if key != "marks"}
        record = choice | more | values
        if recorded is None or (values and backend.records_values):
            kept = record if backend.records_values else choice
            history.add(self._starter.event("route.taken", step, **kept))
        return routing.move(record)

    async def _fork(
        self, frame: _Frame, branch: Branch, step_id: str, move: Move
    ) -> tuple[list[Json], list[str]]:
        """The branches' results in declared order, and the session keys that they conflict on."""
        accepts = joining(frame.graph, self._history, branch, move.join or "END", frame.accepts)
        inner = replace(frame, accepts=accepts)
        branches: list[Branch] = [branch] * len(move.sends)
        results: list[Json] = [None] * len(move.sends)

        async def walk(index: int) -> None:
            branches[index] = branch.fork(f"{step_id}/{index}/")
            _, results[index] = await self._walk(inner, branches[index], *move.sends[index])

        await Fork(len(branches), walk, self._wakers, self._backend.commit).run(move.limit)
        return results, branch.join(branches)

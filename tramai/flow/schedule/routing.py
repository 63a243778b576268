"""Which route a step's result takes, and what goes along it.

All that route functions decide is kept in a record, the data of a `route.taken` event, and a `Move` is
made from the record alone. So a resume moves as the run first did.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tramai.core.checks import described
from tramai.flow.context import StageContext
from tramai.flow.define.graph import Edge, Vertex
from tramai.flow.define.nodes import Node
from tramai.flow.results import Failure
from tramai.flow.values import Json, as_json, copied, restored, stored

Record = dict[str, Json]

_KEPT_AS = {"send": "sent", "each": "sent", "remember": "notes"}


class StepFailed(Exception):
    """Carries a failure up to whatever handles it. `began` is for a stage that ran before this resume."""

    def __init__(self, failure: Failure, *, began: bool = False) -> None:
        self.failure, self.began = failure, began


@dataclass(frozen=True, slots=True)
class Move:
    sends: list[tuple[str, Json]]  # a stage and its input, for each branch
    notes: tuple[Json, ...]
    join: str | None
    limit: int
    is_error: bool


def unrecorded(uses: Collection[str], record: Record) -> list[str]:
    """Those of a route's functions whose values `record` lacks. The first release recorded none."""
    return [hook for hook in record.get("uses", uses) if hook in _KEPT_AS and _KEPT_AS[hook] not in record]


def sends_of(record: Record, value: Json) -> list[tuple[str, Json]]:
    """`value` is what the route passes on if it has no `send` or `each`."""
    to, value = record["to"], restored(record, "sent") if "sent" in record else value
    if not record.get("each"):
        return [(name, value) for name in to]
    return list(zip(to * len(value) if len(to) == 1 else to, value, strict=True))


def sending(record: Record, values: list[Json]) -> Record:
    """The part of a record that gives each branch its own value."""
    return stored("sent", values) | {"each": True} if record["join"] else stored("sent", values[0])


class Routing:
    """Calls the route functions of one step, on its output or its failure."""

    def __init__(
        self, vertex: Vertex, step_id: str, result: Json | Failure, context: Callable[[], StageContext]
    ) -> None:
        self.vertex, self.step_id, self._result, self._context = vertex, step_id, result, context
        self.failure = result if isinstance(result, Failure) else None

    def choose(self) -> Record | None:
        """The first route that matches, or `None` if there is none to take."""
        failure, name = self.failure, self.vertex.name
        from_inside = failure is not None and failure.step_id.startswith(f"{self.step_id}/")
        edges = [
            (position, edge)
            for position, edge in enumerate(self.vertex.edges)
            if (edge.handles(failure.code, from_inside=from_inside) if failure else not edge.on_error)
        ]
        try:
            for position, edge in edges:
                if "when" not in edge.hooks or self._ask(edge, "when"):
                    to = self._picked(edge) if "pick" in edge.hooks else list(edge.to)
                    record = {"route": position, "to": to, "join": edge.join}
                    return record | {"handles": failure.code} if failure else record
        except StepFailed:
            raise
        except Exception as error:
            raise self._route_error(error) from error
        if failure or not edges:
            return None
        message = (
            f"No route from {name!r} matched. Add a last route with no condition. That serves new runs, "
            "and FlowRunner.resume(migrate=True) takes this run on with it."
        )
        raise StepFailed(Failure("no_route", self.step_id, message))

    def values(self, record: Record, hooks: Collection[str]) -> Record:
        """What those of `remember`, `each` and `send` that are in `hooks` give, as part of a record."""
        edge, values = self.vertex.edges[record["route"]], {}
        try:
            if "remember" in hooks:
                notes = self._ask(edge, "remember")
                is_list = isinstance(notes, list | tuple)
                values["notes"] = [] if notes is None else copied(as_json(notes if is_list else [notes]))
            if "each" in hooks:
                items = self._ask(edge, "each")
                if isinstance(items, str | bytes | Mapping | set | frozenset):
                    raise TypeError(f"each= must give a list of items, not {described(items)}.")
                values |= sending(record, [as_json(item) for item in items])
            elif "send" in hooks:
                values |= stored("sent", as_json(self._ask(edge, "send")))
        except StepFailed:
            raise
        except Exception as error:
            raise self._route_error(error) from error
        return values

    def move(self, record: Record) -> Move:
        return Move(
            sends_of(record, self._json),
            tuple(record.get("notes", ())),
            record["join"],
            self.vertex.edges[record["route"]].limit,
            self.failure is not None,
        )

    @property
    def _json(self) -> Json:
        return as_json(self.failure) if self.failure else self._result

    @cached_property
    def _loaded(self) -> Any:
        return self.failure or self.vertex.output.load(self._result)

    def _ask(self, edge: Edge, hook: str) -> Any:
        return edge.hooks[hook](self._json if edge.takes_json else self._loaded, self._context)

    def _route_error(self, error: Exception) -> StepFailed:
        kind = type(error).__name__
        message = f"A route function of {self.vertex.name!r} raised {kind}: {error}"
        return StepFailed(Failure("route_error", self.step_id, message, error_type=kind))

    def _picked(self, edge: Edge) -> list[str]:
        picked = self._ask(edge, "pick")
        several = isinstance(picked, Iterable) and not isinstance(picked, str)
        names = [
            each.name if isinstance(each, Node) else as_json(each)
            for each in (picked if several else [picked])
        ]
        if unknown := [name for name in names if name not in edge.to]:
            message = f"{unknown[0]!r} was picked, which is not one of: {', '.join(edge.to)}."
            raise StepFailed(Failure("no_route", self.step_id, message))
        if edge.join is None and len(set(names)) != 1:
            message = f"{len(names)} stages were picked. Pick one, or add join=."
            raise StepFailed(Failure("no_route", self.step_id, message))
        return [name for name in edge.to if name in names]

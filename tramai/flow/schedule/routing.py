"""Which route a step's result takes, and what goes along it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tramai.flow.context import StageContext
from tramai.flow.define.graph import Edge, Vertex
from tramai.flow.define.nodes import Node
from tramai.flow.results import Failure
from tramai.flow.values import Json, as_json


class StepFailed(Exception):
    """Carries a failure up to whatever handles it."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


@dataclass(frozen=True, slots=True)
class Move:
    edge: Edge
    record: dict[str, Json]  # the data of its `route.taken` event
    sends: list[tuple[str, Json]]  # a stage and its input, for each branch
    notes: tuple[Json, ...]


def choose(
    vertex: Vertex,
    step_id: str,
    result: Json | Failure,
    context: Callable[[], StageContext],
    recorded: Mapping[str, Json] | None,
) -> Move | None:
    """The move after an output or a failure, or `None` if it has no routes. A `recorded` choice stands."""
    code = result.code if isinstance(result, Failure) else None
    from_inside = isinstance(result, Failure) and result.step_id.startswith(f"{step_id}/")
    edges = [
        (n, edge)
        for n, edge in enumerate(vertex.edges)
        if (edge.handles(code, from_inside=from_inside) if code else not edge.on_error)
    ]
    if not edges:
        return None
    loaded: list[Any] = []

    def ask(edge: Edge, hook: str) -> Any:
        if edge.takes_json:
            return edge.hooks[hook](as_json(result) if code else result, context)
        if not loaded:
            loaded.append(result if code else vertex.output.load(result))
        return edge.hooks[hook](loaded[0], context)

    try:
        for position, edge in edges:
            if recorded:
                if position != recorded["route"]:
                    continue
                to = recorded["to"]
            elif "when" in edge.hooks and not ask(edge, "when"):
                continue
            else:
                to = _picked(edge, ask(edge, "pick"), step_id) if "pick" in edge.hooks else edge.to
            record: dict[str, Json] = {"route": position, "to": list(to), "join": edge.join}
            if code:
                record["handles"] = code
            notes = _notes(ask(edge, "remember")) if "remember" in edge.hooks else ()
            return Move(edge, record, _sends(edge, to, as_json(result) if code else result, ask), notes)
    except StepFailed:
        raise
    except Exception as error:
        message = f"A route function of {vertex.name!r} raised {type(error).__name__}: {error}"
        raise StepFailed(Failure("route_error", step_id, message, error_type=type(error).__name__)) from error
    if code:
        return None
    message = f"No route from {vertex.name!r} matched. Add a last route with no condition."
    raise StepFailed(Failure("no_route", step_id, message))


def _sends(
    edge: Edge, to: Iterable[str], value: Json, ask: Callable[[Edge, str], Any]
) -> list[tuple[str, Json]]:
    if "each" in edge.hooks:
        items = ask(edge, "each")
        if isinstance(items, str | bytes | Mapping | set | frozenset):
            raise TypeError(f"each= must give a list of items, not a {type(items).__name__}.")
        return [(edge.to[0], as_json(item)) for item in items]
    if "send" in edge.hooks:
        value = as_json(ask(edge, "send"))
    return [(name, value) for name in to]


def _picked(edge: Edge, picked: Any, step_id: str) -> list[str]:
    several = isinstance(picked, Iterable) and not isinstance(picked, str)
    names = [
        each.name if isinstance(each, Node) else as_json(each) for each in (picked if several else [picked])
    ]
    if unknown := [name for name in names if name not in edge.to]:
        message = f"{unknown[0]!r} was picked, which is not one of: {', '.join(edge.to)}."
        raise StepFailed(Failure("no_route", step_id, message))
    if edge.join is None and len(set(names)) != 1:
        raise StepFailed(
            Failure("no_route", step_id, f"{len(names)} stages were picked. Pick one, or add join=.")
        )
    return [name for name in edge.to if name in names]


def _notes(value: Any) -> tuple[Json, ...]:
    return () if value is None else tuple(as_json(value if isinstance(value, list | tuple) else [value]))

"""From a declared route to an edge."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from tramai.core.checks import broken, number_problem, suggest
from tramai.flow.define.graph import DEFAULT_LIMIT, Edge, Hook, Vertex
from tramai.flow.define.nodes import END, START, DeclaredRoute, Node
from tramai.flow.define.signatures import wants_context
from tramai.flow.results import FAILURE_CODES


def add_edge(
    route: DeclaredRoute, vertices: Mapping[str, Vertex], own: set[int], problems: list[str]
) -> None:
    """`own` has the identities of the flow's nodes, since another flow's stage may have the same name."""
    found: list[str] = []

    def name_of(place: Any, special: Node[Any]) -> str | None:
        name = place.name if isinstance(place, Node) else place
        if name == special.name:
            return special.name
        if name in (START.name, END.name):
            found.append(f"{name} cannot stand here. Routes lead from START, and to END.")
        elif not isinstance(name, str) or (isinstance(place, Node) and id(place) not in own):
            found.append(f"{place!r} is not a stage of this flow. Add it with flow.stage or flow.include.")
        elif name not in vertices:
            found.append(f"There is no stage {name!r}. {suggest(name, vertices.keys() - {START.name})}")
        else:
            return name
        return None

    source = name_of(route.source, START)
    targets = route.to if isinstance(route.to, list | tuple) else [route.to]
    to = tuple(name for place in targets if (name := name_of(place, END)))
    join = None if route.join is None else name_of(route.join, END)
    found += _shape_problems(route)
    on_error = _on_error(route.on_error, source is not None and vertices[source].kind == "flow", found)
    if source is not None:
        hooks = {name: _hook(function) for name, function in route.functions.items() if callable(function)}
        label = getattr(route.functions.get("when"), "__name__", "<lambda>")
        vertices[source].edges.append(
            Edge(
                to=to,
                join=join,
                on_error=on_error,
                limit=route.limit or DEFAULT_LIMIT,
                hooks=hooks,
                label=None if label == "<lambda>" else label,
                takes_json=route.place is not None,
            )
        )
    place = getattr(route.source, "name", None) or getattr(route.source, "__name__", route.source)
    problems += [f"{route.place or f'The route from {place}'}: {problem}" for problem in found]


def _shape_problems(route: DeclaredRoute) -> list[str]:
    several, given = isinstance(route.to, list | tuple), route.functions
    forks = "each" in given or (several and "pick" not in given)
    rules = {
        "A fork needs join=, a stage that gets the list of results, or END.": forks and route.join is None,
        "join= needs a fork: a list in to=, or each=.": route.join is not None and not (several or forks),
        "each= sends every item to one stage. Name just one in to=.": "each" in given and several,
        "each= says what is sent, so drop send=.": "each" in given and "send" in given,
        "pick= chooses from a list in to=.": "pick" in given and not several,
        "limit= needs a fork.": route.limit is not None and route.join is None,
    }
    for name, function in given.items():
        is_plain = callable(function) and not inspect.iscoroutinefunction(function)
        rules[f"{name}= must be a plain, pure function."] = not is_plain
    return [*broken(rules), *filter(None, [number_problem("limit", route.limit, whole=True, optional=True)])]


def _on_error(given: Any, from_sub_flow: bool, problems: list[str]) -> bool | tuple[str, ...]:
    if isinstance(given, bool) or given is None:
        return bool(given)
    codes = tuple(given) if isinstance(given, list | tuple) else (given,)
    for code in codes or [""]:
        if code == "max_steps" and not from_sub_flow:
            problems.append("max_steps ends its flow. Include that flow in another, and handle it there.")
        elif code not in FAILURE_CODES:
            problems.append(f"on_error cannot take {code!r}. {suggest(str(code), FAILURE_CODES)}")
    return codes


def _hook(function: Callable[..., Any]) -> Hook:
    if wants_context(function):
        return lambda value, context: function(value, context())
    return lambda value, _: function(value)

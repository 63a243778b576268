"""The two cases in which a recorded route's `send` or `each` is called again.

Its target refused the value, or the first release did not record it. In both, a branch that has
accepted a value keeps it, and no item of a map goes to two branches.
"""

from collections import Counter
from collections.abc import Callable, Iterable

from pydantic_core import to_json

from tramai.flow.define.graph import Graph
from tramai.flow.results import Failure
from tramai.flow.schedule.branch import Branch
from tramai.flow.schedule.history import History
from tramai.flow.schedule.routing import Record, Routing, StepFailed, sending, sends_of
from tramai.flow.values import Json

# Whether what waits at the end of a branch, a join or the flow's output type, takes a value.
Accepts = Callable[[Json], bool]


def joining(graph: Graph, history: History, branch: Branch, join: str, outer: Accepts) -> Accepts:
    """`Accepts` for the branches of a fork."""
    if join == "END":
        return lambda value: outer([value])
    id = branch.next_id(join)
    return lambda value: id in history.results or graph.vertices[join].input.accepts([value])


class Resending:
    def __init__(
        self, graph: Graph, history: History, branch: Branch, routing: Routing, record: Record
    ) -> None:
        self._graph, self._history, self._branch = graph, history, branch
        self._routing, self._record = routing, record

    def recovered(self, hooks: list[str]) -> Record:
        """The values that a record lacks. A pause's event has its own, as has a detailed `step.started`."""
        values = self._routing.values(self._record, hooks)
        if "sent" not in values:
            return values
        sends = sends_of(self._record | values, None)
        events = (self._history.given.get(self._target(n, name)) for n, (name, _) in enumerate(sends))
        known = {
            n: event.data["value" if "value" in event.data else "input"]
            for n, event in enumerate(events)
            if event is not None
        }
        items = [value for _, value in sends]
        others = _without(items, known.values())
        if len(others) + len(known) == len(items):  # the same items, perhaps in another order
            same = {to_json(item): item for item in items}  # these have their marks
            rest = iter(others)
            items = [same[to_json(known[n])] if n in known else next(rest) for n in range(len(items))]
        else:
            items = [known.get(n, item) for n, item in enumerate(items)]
        notes = {"notes": values["notes"]} if "notes" in values else {}
        return notes | sending(self._record, items)

    def has_open_target(self) -> bool:
        return any(
            self._is_open(n, name) for n, (name, _) in enumerate(self._routing.move(self._record).sends)
        )

    def mended(self, accepts: Accepts) -> Record:
        """New values in place of those that their targets refuse, or nothing if there are none."""
        record, sends = self._record, self._routing.move(self._record).sends
        if record["join"]:
            accepts = joining(self._graph, self._history, self._branch, record["join"], accepts)
        refused = {
            n
            for n, (name, value) in enumerate(sends)
            if self._is_open(n, name)
            and not (accepts if name == "END" else self._graph.vertices[name].input.accepts)(value)
        }
        if not refused:
            return {}
        hooks = self._routing.vertex.edges[record["route"]].hooks.keys() - {"remember"}
        choice = {key: record[key] for key in ("route", "to", "join")}
        fresh = [value for _, value in self._routing.move(choice | self._routing.values(choice, hooks)).sends]
        if len(refused) == len(sends):
            return sending(record, fresh)
        others = _without(fresh, (value for n, (_, value) in enumerate(sends) if n not in refused))
        if len(others) != len(refused):
            if len(fresh) != len(sends):
                message = (
                    f"each= gave {len(sends)} items, and now gives {len(fresh)}. Those that were accepted "
                    "stand, so give one in place of each that was refused."
                )
                raise StepFailed(Failure("route_error", self._routing.step_id, message))
            others = [fresh[n] for n in sorted(refused)]
        rest = iter(others)
        return sending(record, [next(rest) if n in refused else value for n, (_, value) in enumerate(sends)])

    def _target(self, index: int, name: str) -> str:
        return self._branch.next_id(name, f"{self._routing.step_id}/{index}/" if self._record["join"] else "")

    def _is_open(self, index: int, name: str) -> bool:
        id = self._target(index, name)
        return id not in self._history.results and not self._history.is_waiting(id)


def _without(items: list[Json], taken: Iterable[Json]) -> list[Json]:
    """`items`, less one equal item for each of `taken`."""
    counts, left = Counter(map(to_json, taken)), []
    for item in items:
        counts[text := to_json(item)] -= 1
        if counts[text] < 0:
            left.append(item)
    return left

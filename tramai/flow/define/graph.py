"""A checked flow, in the form that the scheduler reads."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tramai.flow.define.nodes import Scope, StageSettings
from tramai.flow.values import Codec, Json
from tramai.flow.values.signature import without_descriptions

DEFAULT_LIMIT = 128  # branches of one fork that run at once

# Failures between stages. An error route takes them only if it names them.
_ROUTING_CODES = ("no_route", "route_error", "session_conflict")

# Called with a value, and a function that gives the context if that is wanted.
Hook = Callable[[Any, Callable[[], Any]], Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """A stage's function. `fills` has a service's or the engine's class, or `None` for the context."""

    function: Callable[..., Any]
    fills: Mapping[str, type | None]
    settings: StageSettings


@dataclass(frozen=True, slots=True, kw_only=True)
class Edge:
    to: tuple[str, ...]
    join: str | None = None
    on_error: bool | tuple[str, ...] = False
    limit: int = DEFAULT_LIMIT
    hooks: Mapping[str, Hook] = field(default_factory=dict)
    label: str | None = None  # the name of its condition
    takes_json: bool = False  # its hooks get an output as it is stored, and not its type's instance

    def handles(self, code: str, *, from_inside: bool) -> bool:
        """Whatever went wrong inside a sub-flow is a failure of its step."""
        if isinstance(self.on_error, bool):
            return self.on_error and (from_inside or code not in _ROUTING_CODES)
        return code in self.on_error


@dataclass(frozen=True, slots=True, kw_only=True)
class Vertex:
    """A stage has `work` and a sub-flow has `graph`. A pause, a sleep and START have neither."""

    name: str
    input: Codec
    output: Codec
    work: Work | None = None
    graph: "Graph | None" = None
    scope: Scope = "call"
    timeout: float | None = None  # of a pause
    seconds: float | None = None  # of a sleep
    edges: list[Edge] = field(default_factory=list)

    @property
    def kind(self) -> str:
        if self.seconds is not None:
            return "sleep"
        return "stage" if self.work else "flow" if self.graph else "pause"


@dataclass(frozen=True, kw_only=True, eq=False)
class Graph:
    name: str
    version: str
    max_steps: int
    input: Codec
    output: Codec
    vertices: Mapping[str, Vertex]  # START too
    spec: Json = None
    deadline: float | None = None
    doubts: tuple[str, ...] = ()  # what is allowed, but is probably a mistake

    def locate(self, path: str) -> tuple["Graph", Vertex]:
        """The stage at a path such as "legal/check", and the flow that it is in."""
        name, _, rest = path.partition("/")
        vertex = self.vertices[name]
        return vertex.graph.locate(rest) if rest and vertex.graph else (self, vertex)

    def may_handle(self, path: str, code: str) -> bool:
        """Whether the stage at `path`, or a sub-flow around it, has an error route for `code`."""
        name, _, rest = path.partition("/")
        vertex = self.vertices[name]
        if any(edge.handles(code, from_inside=vertex.graph is not None) for edge in vertex.edges):
            return True
        return bool(rest and vertex.graph and vertex.graph.may_handle(rest, code))

    def services(self) -> Iterator[type]:
        for vertex in self.vertices.values():
            if vertex.graph is not None:
                yield from vertex.graph.services()
            elif vertex.work is not None:
                yield from filter(None, vertex.work.fills.values())

    @cached_property
    def outline(self) -> Json:
        """Stages and routes as data, to draw."""
        return self._described(None)

    @cached_property
    def fingerprint(self) -> str:
        """Of names, edges, schemas and version. Stored runs depend on how this is made."""
        return _digest(self._described(lambda codec: without_descriptions(codec.schema)))

    @cached_property
    def signature(self) -> str:
        """Like `fingerprint`, but of the types' annotations, so it is the same under any pydantic."""
        return _digest(self._described(lambda codec: codec.signature))

    def matches(self, recorded: Mapping[str, Json]) -> bool:
        """Whether this is the flow that an event names. The first release recorded no signature."""
        return bool(
            recorded["fingerprint"] == self.fingerprint or recorded.get("signature") == self.signature
        )

    def _described(self, describe: Callable[[Codec], Json] | None) -> Json:
        exact = describe is not None

        def types(typed: Vertex | Graph) -> dict[str, Json]:
            return {"input": describe(typed.input), "output": describe(typed.output)} if describe else {}

        stages, routes = [], []
        for name in sorted(self.vertices) if exact else self.vertices:
            vertex = self.vertices[name]
            if name != "START":
                inner = (
                    {"scope": vertex.scope, "flow": vertex.graph._described(describe)} if vertex.graph else {}
                )
                if vertex.kind == "pause" and not exact:
                    inner = {"answer": vertex.output.schema}
                stages.append({"name": name, "kind": vertex.kind, **types(vertex), **inner})
            for edge in vertex.edges:
                route: Json = {
                    "from": name,
                    "to": list(edge.to),
                    "join": edge.join,
                    "uses": sorted(edge.hooks),
                }
                route |= {
                    "on_error": edge.on_error if isinstance(edge.on_error, bool) else list(edge.on_error)
                }
                routes.append(route if exact else {**route, "label": edge.label})
        return {"name": self.name, "version": self.version, "stages": stages, "routes": routes, **types(self)}


def _digest(data: Json) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()

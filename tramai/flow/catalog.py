"""The flows that a runner knows by name, and the services that their stages need."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from tramai.core.checks import a_type, suggest
from tramai.core.errors import ConfigurationError
from tramai.engine.engine import TramaiEngine
from tramai.flow.define.graph import Graph
from tramai.flow.deploys import identity
from tramai.flow.events import Event
from tramai.flow.flow import Flow
from tramai.flow.results import RunError
from tramai.flow.values import Json

MAX_REPLACED = 32  # kept for each name. An older flow from data is built again from its run's journal.


class Catalog:
    def __init__(self, engine: TramaiEngine | None) -> None:
        self._engine = engine
        self._named: dict[str, list[Graph]] = {}  # the last is current
        self._given: dict[str, Mapping[str, Any]] = {}  # what the current one's data could name
        self._services: WeakKeyDictionary[Graph, dict[type, Any]] = WeakKeyDictionary()

    def __contains__(self, name: object) -> bool:
        return name in self._named

    def check_namespace(self, namespace: str | None) -> None:
        if self._engine is not None:
            self._engine._runtime.check_namespace(namespace)

    def register(self, flow: Flow[Any, Any]) -> None:
        graph = self.graph(flow)
        self.services(graph)
        older = [each for each in self._named.get(graph.name, ()) if not _is(each, identity(graph))]
        self._named[graph.name] = [*older[-MAX_REPLACED:], graph]
        if isinstance(flow, Flow):
            self._given[graph.name] = flow._given

    def graph(self, flow: Flow[Any, Any] | str, began: Event | None = None) -> Graph:
        """For a name, the definition that a run `began` with if that can be had, else the current one."""
        if isinstance(flow, Flow):
            return flow._graph()
        if not isinstance(flow, str):
            raise ConfigurationError(f"Pass a Flow, or the name of a registered one, not {flow!r}.")
        if flow not in self._named:
            raise ConfigurationError(f"No flow {flow!r} is registered. {suggest(flow, self._named)}")
        graphs = self._named[flow]
        if began is None or began.data["flow"] != flow:
            return graphs[-1]
        spec = began.data["spec"]
        if kept := next((each for each in graphs if _is(each, began.data)), None):
            return kept
        if spec is None:
            return graphs[-1]
        try:
            return Flow.from_spec(spec, stages=self._given[flow])._graph()
        except ConfigurationError as error:
            raise RunError(
                f"The run began with an older definition of {flow!r}, which cannot be built with the "
                f"current one's stages=. Pass the old Flow in place of its name. {error}"
            ) from None

    def observers(self) -> tuple[object, ...]:
        return () if self._engine is None else self._engine._runtime.observers

    def services(self, graph: Graph) -> dict[type, Any]:
        if graph not in self._services:
            kinds = list(dict.fromkeys(graph.services()))
            if self._engine is None and kinds:
                raise ConfigurationError(f"A stage needs {a_type(kinds[0])}. Give the runner an engine.")
            engine = self._engine
            self._services[graph] = {
                kind: engine if kind is TramaiEngine else engine.create(kind) for kind in kinds if engine
            }
        return self._services[graph]


def _is(graph: Graph, recorded: Mapping[str, Json]) -> bool:
    """A fingerprint leaves out prompts and conditions."""
    return graph.matches(recorded) and graph.spec == recorded["spec"]

"""The flows that a runner knows by name, and the services that their stages need."""

from typing import Any
from weakref import WeakKeyDictionary

from tramai.core.checks import suggest
from tramai.core.errors import ConfigurationError
from tramai.engine.engine import TramaiEngine
from tramai.flow.flow import Flow
from tramai.flow.graph import Graph


class Catalog:
    def __init__(self, engine: TramaiEngine | None) -> None:
        self._engine = engine
        self._named: dict[str, dict[str, Graph]] = {}  # by name and fingerprint; the last is current
        self._services: WeakKeyDictionary[Graph, dict[type, Any]] = WeakKeyDictionary()

    def register(self, flow: Flow[Any, Any]) -> None:
        graph = self.graph(flow)
        self.services(graph)
        older = {
            key: each for key, each in self._named.get(graph.name, {}).items() if key != graph.fingerprint
        }
        self._named[graph.name] = {**older, graph.fingerprint: graph}

    def graph(self, flow: Flow[Any, Any] | str, fingerprint: str | None = None) -> Graph:
        """For a name, the definition with `fingerprint` if that was ever registered, else the current one."""
        if isinstance(flow, Flow):
            return flow._graph()
        if not isinstance(flow, str):
            raise ConfigurationError(f"Pass a Flow, or the name of a registered one, not {flow!r}.")
        if flow not in self._named:
            raise ConfigurationError(f"No flow {flow!r} is registered. {suggest(flow, self._named)}")
        graphs = self._named[flow]
        return graphs.get(fingerprint or "") or next(reversed(graphs.values()))

    def services(self, graph: Graph) -> dict[type, Any]:
        if graph not in self._services:
            kinds = list(dict.fromkeys(graph.services()))
            if self._engine is None and kinds:
                raise ConfigurationError(f"A stage needs a {kinds[0].__name__}. Give the runner an engine.")
            engine = self._engine
            self._services[graph] = {
                kind: engine if kind is TramaiEngine else engine.create(kind) for kind in kinds if engine
            }
        return self._services[graph]

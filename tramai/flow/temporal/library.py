"""The flows that a worker can run: those it was given, and any that come as data."""

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from cachetools import LRUCache
from pydantic_core import to_json

from tramai.core.errors import ConfigurationError
from tramai.flow.define.graph import Graph
from tramai.flow.define.outlines import Outline
from tramai.flow.flow import Flow
from tramai.flow.results import RunError
from tramai.flow.temporal.checks import graph_of
from tramai.flow.values import Json


class Library:
    def __init__(
        self, flows: Iterable[Flow[Any, Any]], stages: Mapping[str, Callable[..., Any] | Flow[Any, Any]]
    ) -> None:
        self.graphs = {_key(graph.fingerprint, graph.spec): graph for graph in map(graph_of, flows)}
        self._graphs = self.graphs | {_key(each.signature, each.spec): each for each in self.graphs.values()}
        self._outlined = {
            _key(Outline(each.outline).digest(), each.spec): each for each in self.graphs.values()
        }
        self._stages = dict(stages)
        self._built: LRUCache[bytes, Graph] = LRUCache(256)
        self._lock = threading.Lock()  # workflows run in threads

    def find(self, flow: Mapping[str, Json]) -> Graph:
        """`flow` has the name, version, fingerprint, signature and spec that a run began with.

        A run of the first release has the digest of its `outline` in place of a signature.
        """
        key = _key(flow["fingerprint"], flow["spec"])
        with self._lock:
            graph = (
                self._graphs.get(key)
                or self._graphs.get(_key(flow.get("signature"), flow["spec"]))
                or self._outlined.get(_key(flow.get("outline"), flow["spec"]))
                or self._built.get(key)
            )
        if graph is None:
            graph = self._build(flow)
            with self._lock:
                self._built[key] = graph
        return graph

    def _build(self, flow: Mapping[str, Json]) -> Graph:
        wanted = f"the flow {flow['flow']!r}, version {flow['version']!r}"
        if flow["spec"] is None:
            if any(graph.name == flow["flow"] for graph in self.graphs.values()):
                raise RunError(
                    f"The worker has other names, routes, types or version for {wanted}. Add the "
                    "definition that the run uses to temporal_worker(flows=...)."
                )
            raise RunError(f"The worker does not have {wanted}. Add it to temporal_worker(flows=...).")
        fix = "Give temporal_worker(stages=...) the functions that it names."
        try:
            graph = Flow.from_spec(flow["spec"], stages=self._stages)._graph()
        except ConfigurationError as error:
            raise RunError(f"The worker cannot build {wanted}. {fix} {error}") from None
        if not graph.matches(flow) and Outline(graph.outline).digest() != flow.get("outline"):
            raise RunError(f"The worker's functions have other types than those of {wanted}. {fix}")
        return graph


def _key(digest: str | None, spec: Json) -> bytes:
    return to_json([digest, spec])  # a digest leaves prompts out

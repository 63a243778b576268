"""Routes that are allowed, but can never be taken."""

from collections.abc import Iterator, Mapping

from tramai.flow.define.graph import Vertex

_FIXES = {
    "pause": "The flow's timeout does not apply to a pause, so give the pause its own.",
    "stage": "Give the stage or the flow a timeout.",
    "flow": "Give one of its steps a timeout: the outer flow's does not reach them.",
    "sleep": "A sleep ends by going on, so use a plain route.",
}


def dead_timeout_routes(vertices: Mapping[str, Vertex]) -> Iterator[str]:
    for name, vertex in vertices.items():
        named = [edge.on_error for edge in vertex.edges if isinstance(edge.on_error, tuple)]
        # A stage's route that names other codes too has its use.
        is_for_timeouts = any(
            "timeout" in codes and (len(codes) == 1 or vertex.kind == "pause") for codes in named
        )
        if is_for_timeouts and not _can_time_out(vertex):
            yield f"{name}: It has no timeout, so its route for one is never taken. {_FIXES[vertex.kind]}"


def _can_time_out(vertex: Vertex) -> bool:
    if vertex.graph is not None:
        return any(map(_can_time_out, vertex.graph.vertices.values()))
    return (vertex.work.settings.timeout if vertex.work else vertex.timeout) is not None

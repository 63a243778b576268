"""Compares outlines, which are all that a journal knows of the flow that a run began with."""

import hashlib
import json

from tramai.flow.define.arrows import routes_by_source
from tramai.flow.values import Json


class Outline:
    """Stages and routes by their paths, such as "legal/check". Each flow's START has routes too."""

    def __init__(self, data: Json) -> None:
        self.stages: dict[str, Json] = {}
        self.routes: dict[str, list[Json]] = {}
        self._flows: dict[str, Json] = {}
        self._add(data, "")

    def _add(self, flow: Json, prefix: str) -> None:
        routes = routes_by_source(flow)
        self._flows[prefix] = flow["name"], flow["version"]
        for stage in [{"name": "START", "kind": "start"}, *flow["stages"]]:
            path = prefix + stage["name"]
            self.stages[path], self.routes[path] = stage, routes[stage["name"]]
            if "flow" in stage:
                self._add(stage["flow"], f"{path}/")

    def digest(self) -> str:
        """Of names, versions and routes, without what only a drawing shows."""
        stages = {
            path: [
                stage["kind"],
                stage.get("scope"),
                [{**route, "label": None} for route in self.routes[path]],
            ]
            for path, stage in self.stages.items()
        }
        return hashlib.sha256(json.dumps([self._flows, stages], sort_keys=True).encode()).hexdigest()

    def position_of(self, path: str, route: Json) -> int | None:
        """Of the route from `path` that has the same targets and join as another outline's `route`."""

        def likeness(position: int) -> list[bool]:
            return [own[position][key] == route[key] for key in ("uses", "on_error", "label")]

        own = self.routes.get(path, [])
        found = [
            position
            for position, each in enumerate(own)
            if (each["to"], each["join"]) == (route["to"], route["join"])
            and bool(each["on_error"]) == bool(route["on_error"])
        ]
        return max(found, key=likeness, default=None)

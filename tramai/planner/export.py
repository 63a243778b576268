"""A plan as a flow definition that stands alone: prompt stages, and no function."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

_IN_A_PATH = re.compile(r"[^\W\d][\w-]*")


class _Node(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def instruction(self) -> str: ...
    @property
    def inputs(self) -> tuple[str, ...]: ...
    @property
    def criteria(self) -> str: ...


def definition(
    levels: Sequence[Sequence[_Node]], requirements: str, schema: Mapping[str, Any] | None
) -> dict[str, Any]:
    nodes = [node for level in levels for node in level]
    # Numbered, since an id may be any text, "END" too.
    names = {node.id: f"{n}_" + re.sub(r"\W+", "_", node.id)[:40] for n, node in enumerate(nodes, 1)}
    stages: dict[str, Any] = {}
    routes: list[dict[str, Any]] = []
    source, joined = "START", list[str]()
    for level, following in zip(levels, [*levels[1:], []], strict=True):
        ids = [node.id for node in level]
        for node in level:
            stages[names[node.id]] = _stage(node, names, joined, requirements)
        if joined:  # the fork before has led here
            source, joined = names[ids[0]], []
        elif len(level) > 1 and len(following) == 1 and set(ids) <= set(following[0].inputs):
            branches, join = [names[id] for id in ids], names[following[0].id]
            routes.append({"from": source, "to": branches, "join": join, "send": {"$value": None}})
            joined = ids
        else:  # with no stage to join them, they run in turn
            for id in ids:
                routes.append({"from": source, "to": names[id], "send": {"$value": None}})
                source = names[id]
    del stages[source]["session"]
    if schema is not None:
        stages[source]["output"] = dict(schema)
    return {"name": "plan", "max_steps": len(stages), "stages": stages, "routes": routes}


def _stage(node: _Node, names: Mapping[str, str], joined: Sequence[str], requirements: str) -> dict[str, Any]:
    parts = [_literal(f"This is one step of a task: {requirements}")] if requirements else []
    for name in node.inputs:
        if name in joined:
            path = f"input.{joined.index(name)}"
        elif name in names:
            path = f"$session.node_{names[name]}"
        else:  # no path can spell a name with a space or a dot, so the node is shown all materials
            path = f"$input.{name}" if _IN_A_PATH.fullmatch(name) else "$input"
        parts.append(f'<input name="{_literal(name)}">\n{{{{ {path} }}}}\n</input>')
    parts.append(_literal(f"A good result: {node.criteria}\nYour step: {node.instruction}"))
    return {"prompt": "\n\n".join(parts), "session": {f"node_{names[node.id]}": "$"}}


def _literal(text: str) -> str:
    """What a model wrote must not be read as a template."""
    return re.sub(r"\{[{%]", lambda mark: f'{{{{ "{mark[0]}" }}}}', text)

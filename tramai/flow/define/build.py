"""From a `Flow` to its `Graph`, with every mistake listed."""

import re
from collections.abc import Callable, Mapping
from typing import Any, get_args

from tramai.core.checks import mistakes, number_problem
from tramai.core.errors import ConfigurationError
from tramai.flow.define.declaration import Declaration, SubFlow
from tramai.flow.define.edges import add_edge
from tramai.flow.define.graph import Graph, Vertex
from tramai.flow.define.nodes import Node, Pause, Scope, Stage
from tramai.flow.define.paths import path_problems
from tramai.flow.define.signatures import read_stage, setting_problems
from tramai.flow.values import Codec

MAX_NESTING = 16

_NAME = re.compile(r"\w[\w .-]{0,99}")
_NAME_RULE = "Use up to 100 letters, digits, spaces, dots, dashes and underscores, and not START or END."


def build_graph(flow: Declaration) -> Graph:
    problems: list[str] = []
    graph = _build(flow, (), problems)
    if problems:
        raise mistakes(f"The flow {flow.name!r}", problems)
    return graph


def _build(flow: Declaration, within: tuple[object, ...], problems: list[str]) -> Graph:
    if not isinstance(flow.name, str) or not _NAME.fullmatch(flow.name):
        problems.append(f"{flow.name!r} cannot name a flow. {_NAME_RULE}")
    if not isinstance(flow.version, str):
        problems.append(f'version must be a str, such as "1", not {flow.version!r}.')
    problems += filter(None, [number_problem("max_steps", flow._max_steps, whole=True)])
    problems += setting_problems(flow._defaults)

    names = {
        name: value for node in flow._nodes if isinstance(node, Stage) for name, value in node._names.items()
    }
    codec = _codecs(names)
    input, output = codec(flow._input, problems), codec(flow._output, problems)
    vertices = {"START": Vertex(name="START", input=input, output=input)}
    for node in flow._nodes:
        found: list[str] = []
        if not isinstance(node.name, str) or not _NAME.fullmatch(node.name) or node.name in ("START", "END"):
            found.append(f"This cannot name a stage, so pass name=. {_NAME_RULE}")
        elif node.name in vertices:
            found.append("Two stages have this name. Pass name= for one.")
        vertices.setdefault(node.name, _vertex(flow, node, (*within, flow), codec, found))
        problems += [f"{node.name}: {problem}" for problem in found]
    own = {id(node) for node in flow._nodes}
    for route in flow._routes:
        add_edge(route, vertices, own, problems)
    problems += path_problems(vertices)
    return Graph(
        name=flow.name,
        version=flow.version,
        max_steps=flow._max_steps,
        input=input,
        output=output,
        vertices=vertices,
        spec=flow._spec,
    )


def _vertex(
    flow: Declaration,
    node: Node[Any],
    within: tuple[object, ...],
    codec: Callable[[Any, list[str]], Codec],
    problems: list[str],
) -> Vertex:
    input = output = Any
    if isinstance(node, Pause):
        input, output = node._input, node._output
    elif isinstance(node, Stage):
        try:
            input, output, work = read_stage(node, flow._defaults, problems)
        except ConfigurationError as error:
            problems.append(str(error))
        else:
            return Vertex(
                name=node.name, input=codec(input, problems), output=codec(output, problems), work=work
            )
    elif isinstance(node, SubFlow):
        if node._scope not in get_args(Scope):
            problems.append(f"scope must be one of {', '.join(get_args(Scope))}, not {node._scope!r}.")
        if node._flow in within or len(within) >= MAX_NESTING:
            problems.append(
                f"A flow cannot include itself, or nest over {MAX_NESTING} deep. Loop with a route."
            )
        else:
            # Kept on the sub-flow, or one that is included twice at each level would be built without end.
            before = len(problems)
            graph = node._flow._built or _build(node._flow, within, problems)
            node._flow._built = graph if len(problems) == before else None
            return Vertex(
                name=node.name, input=graph.input, output=graph.output, graph=graph, scope=node._scope
            )
    return Vertex(name=node.name, input=codec(input, problems), output=codec(output, problems))


def _codecs(names: Mapping[str, Any]) -> Callable[[Any, list[str]], Codec]:
    made: dict[int, Codec] = {}

    def codec(type: Any, problems: list[str]) -> Codec:
        try:
            if id(type) not in made:
                made[id(type)] = Codec(type, names)
        except TypeError as error:
            problems.append(str(error))
            return codec(Any, problems)
        return made[id(type)]

    return codec

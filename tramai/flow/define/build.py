"""From a `Flow` to its `Graph`, with every mistake listed."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, get_args

from tramai.core.checks import mistakes, number_problem
from tramai.core.errors import ConfigurationError
from tramai.flow.define.declaration import Declaration, SubFlow
from tramai.flow.define.doubts import dead_timeout_routes
from tramai.flow.define.edges import add_edge
from tramai.flow.define.graph import Graph, Vertex
from tramai.flow.define.nodes import Node, Pause, Scope, Sleep, Stage
from tramai.flow.define.paths import path_problems
from tramai.flow.define.signatures import read_stage, setting_problems
from tramai.flow.values import Codec

MAX_NESTING = 16

_NAME = re.compile(r"\w[\w .-]{0,99}")
_JOINERS = "\u200c\u200d\u0f0b\u30fb"  # written inside words in Persian, Sinhala, Tibetan and Japanese
_NAME_RULE = "Use up to 100 letters, digits, spaces, dots, dashes and underscores, and not START or END."


def build_graph(flow: Declaration) -> Graph:
    problems: list[str] = []
    graph = _build(flow, (), problems)
    if problems:
        raise mistakes(f"The flow {flow.name!r}", problems)
    return graph


def _build(flow: Declaration, within: tuple[object, ...], problems: list[str]) -> Graph:
    if not _is_name(flow.name):
        problems.append(f"{flow.name!r} cannot name a flow. {_NAME_RULE}")
    if not isinstance(flow.version, str):
        problems.append(f'version must be a str, such as "1", not {flow.version!r}.')
    problems += filter(None, [number_problem("max_steps", flow._max_steps, whole=True)])
    problems += filter(None, [number_problem("deadline", flow._deadline, optional=True)])
    problems += setting_problems(flow._defaults)

    names = {
        name: value for node in flow._nodes if isinstance(node, Stage) for name, value in node._names.items()
    }
    codec = _codecs(names)
    input, output = codec(flow._input, problems), codec(flow._output, problems)
    vertices = {"START": Vertex(name="START", input=input, output=input)}
    for node in flow._nodes:
        found: list[str] = []
        if not _is_name(node.name) or node.name in ("START", "END"):
            found.append(f"This cannot name a stage, so pass name=. {_NAME_RULE}")
        elif node.name in vertices:
            found.append("Two stages have this name. Pass name= for one.")
        vertices.setdefault(node.name, _vertex(flow, node, (*within, flow), codec, found))
        problems += [f"{node.name}: {problem}" for problem in found]
    own = {id(node) for node in flow._nodes}
    for route in flow._routes:
        add_edge(route, vertices, own, problems)
    problems += path_problems(vertices)
    _type_sleeps(vertices)
    inner = [
        f"{name}/{doubt}" for name, each in vertices.items() if each.graph for doubt in each.graph.doubts
    ]
    return Graph(
        name=flow.name,
        version=flow.version,
        max_steps=flow._max_steps,
        input=input,
        output=output,
        vertices=vertices,
        spec=flow._spec,
        deadline=flow._deadline,
        doubts=(*flow._doubts, *dead_timeout_routes(vertices), *inner),
    )


def _is_name(name: object) -> bool:
    """Many scripts write vowels as combining marks, which are no letters to `re`."""
    if not isinstance(name, str):
        return False
    rest = ("_" if unicodedata.category(each)[0] == "M" or each in _JOINERS else each for each in name[1:101])
    return _NAME.fullmatch(name[:1] + "".join(rest)) is not None


def _type_sleeps(vertices: dict[str, Vertex]) -> None:
    """A sleep takes the type of the outputs that reach it, so its route functions get what theirs do."""
    sleeps = [name for name, vertex in vertices.items() if vertex.seconds is not None]
    for name in sleeps * 2:  # twice, for a sleep that follows a later one
        codecs = [
            None
            if edge.on_error or edge.join == name or edge.hooks.keys() & {"send", "each"}
            else source.output
            for source in vertices.values()
            for edge in source.edges
            if source.name != name and name in (*edge.to, edge.join)
        ]
        if codecs and codecs[0] and all(each and each.type == codecs[0].type for each in codecs):
            vertices[name] = replace(vertices[name], input=codecs[0], output=codecs[0])


def _vertex(
    flow: Declaration,
    node: Node[Any],
    within: tuple[object, ...],
    codec: Callable[[Any, list[str]], Codec],
    problems: list[str],
) -> Vertex:
    input = output = Any
    if isinstance(node, Pause):
        problems += filter(None, [number_problem("timeout", node._timeout, optional=True)])
        shown, answer = codec(node._input, problems), codec(node._output, problems)
        return Vertex(name=node.name, input=shown, output=answer, timeout=node._timeout)
    if isinstance(node, Sleep):
        problems += filter(None, [number_problem("seconds", node._seconds, zero=True)])
        anything = codec(Any, problems)
        return Vertex(name=node.name, input=anything, output=anything, seconds=node._seconds)
    if isinstance(node, Stage):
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
        if node._flow._deadline is not None:
            problems.append(
                "A deadline is a whole run's, so an included flow cannot have one. Set it on the outer flow."
            )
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

"""A flow as the user declared it, before any check."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from tramai.flow.define.graph import Graph
from tramai.flow.define.nodes import DeclaredRoute, Node, Out_co, Scope, StageSettings

AnyNode = TypeVar("AnyNode", bound=Node[Any])


class Declaration:
    """The data of a `Flow`. The checks and the reader of definitions work on this, and `Flow` on them."""

    def __init__(
        self,
        name: str,
        *,
        input: Any = Any,
        output: Any = Any,
        version: str = "1",
        max_steps: int = 50,
        retries: int = 0,
        timeout: float | None = None,
        validate: Callable[..., object] | None = None,
        deadline: float | None = None,
    ) -> None:
        self.name, self.version = name, version
        self._input, self._output, self._max_steps = input, output, max_steps
        self._defaults = StageSettings(retries=retries, timeout=timeout, validate=validate)
        self._deadline = deadline
        self._nodes: list[Node[Any]] = []
        self._routes: list[DeclaredRoute] = []
        self._spec: Mapping[str, Any] | None = None  # the data that it was made from
        self._given: Mapping[str, Any] = {}  # the functions that its data could name
        self._doubts: list[str] = []  # what its data says that its schemas rule out
        self._built: Graph | None = None

    def _add(self, node: AnyNode) -> AnyNode:
        self._nodes.append(node)
        self._built = None
        return node


class SubFlow(Node[Out_co]):
    def __init__(self, name: str, flow: Declaration, scope: Scope) -> None:
        super().__init__(name)
        self._flow, self._scope = flow, scope

"""`Flow`: declares stages and routes. Nothing is checked until `check`, which lists every mistake."""

import os
import warnings
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, Protocol, TypedDict, TypeVar, Unpack, overload

from typing_extensions import TypeForm
from typing_extensions import TypeVar as DefaultTypeVar

from tramai.core.checks import suggest
from tramai.core.errors import ConfigurationError
from tramai.flow.context import StageContext
from tramai.flow.define.build import build_graph
from tramai.flow.define.declaration import Declaration, SubFlow
from tramai.flow.define.graph import Graph
from tramai.flow.define.mermaid import to_mermaid
from tramai.flow.define.nodes import (
    DeclaredRoute,
    Node,
    Parameters,
    Pause,
    Place,
    Scope,
    Skill,
    Sleep,
    Stage,
    StageSettings,
    unwrapped,
)
from tramai.flow.results import Failure
from tramai.flow.spec.files import read_file
from tramai.flow.spec.misfits import misfits
from tramai.flow.spec.reader import read_spec

In = DefaultTypeVar("In", default=Any)
Out = DefaultTypeVar("Out", default=Any)
T = TypeVar("T")
R = TypeVar("R")

WithContext = Callable[[T, StageContext], R]
OnFailure = Callable[[Failure], R] | WithContext[Failure, R]
Source = Node[T] | str
Places = Place | Sequence[Place]


class _StageKeywords(TypedDict, total=False):
    retries: int
    timeout: float
    validate: Callable[..., object]
    rerun: bool
    checkpoint: bool
    tools: Sequence[Callable[..., Any] | str]
    skills: Sequence[Skill]


class _RouteKeywords(TypedDict, Generic[T], total=False):
    when: Callable[[T], object]
    send: Callable[[T], object]
    remember: Callable[[T], object]
    each: Callable[[T], Iterable[object]]
    pick: Callable[[T], Place | Iterable[Place]]
    join: Place
    limit: int


class _ErrorRouteKeywords(TypedDict, total=False):
    when: OnFailure[object]
    send: OnFailure[object]
    remember: OnFailure[object]
    each: OnFailure[Iterable[object]]
    pick: OnFailure[Place | Iterable[Place]]
    join: Place
    limit: int


class _StageDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[Parameters, Coroutine[Any, Any, T]], /
    ) -> Stage[Parameters, Coroutine[Any, Any, T], T]: ...
    @overload
    def __call__(self, function: Callable[Parameters, T], /) -> Stage[Parameters, T, T]: ...


class Flow(Declaration, Generic[In, Out]):
    """A typed graph of stages.

    Args:
        name: Names the flow in journals and to `FlowRunner.register`.
        input: The type of a run's input.
        output: The type of a run's output.
        version: Any text. A run goes on only under the version that it began with, unless it is migrated.
        max_steps: The most steps on one path.
        retries: For stages that set none.
        timeout: Seconds, for stages that set none. It does not apply to pauses.
        validate: For stages that set none.
        deadline: Seconds from a run's start, pauses included. Past it, the run is cancelled with the
            reason "deadline". An included flow cannot have one.

    Example:
        ```python
        flow = Flow("shout", input=str, output=str)

        @flow.stage
        def upper(text: str) -> str:
            return text.upper()

        flow.route(START, to=upper)
        result = await FlowRunner().run(flow, "hello")
        ```
    """

    _has_warned = False

    def __init__(
        self,
        name: str,
        *,
        input: TypeForm[In] = Any,
        output: TypeForm[Out] = Any,
        version: str = "1",
        max_steps: int = 50,
        retries: int = 0,
        timeout: float | None = None,
        validate: Callable[..., object] | None = None,
        deadline: float | None = None,
    ) -> None:
        super().__init__(
            name,
            input=input,
            output=output,
            version=version,
            max_steps=max_steps,
            retries=retries,
            timeout=timeout,
            validate=validate,
            deadline=deadline,
        )

    @classmethod
    def from_spec(
        cls,
        spec: str | bytes | Mapping[str, Any],
        *,
        stages: "Mapping[str, Callable[..., Any] | Flow[Any, Any]] | None" = None,
    ) -> "Flow[Any, Any]":
        """Build a checked flow from a definition that holds no code.

        Args:
            spec: JSON text or bytes, or a dictionary.
            stages: The functions and flows that the definition may name.

        Raises:
            ConfigurationError: The definition has mistakes. All are listed, with their places.
        """
        return read_spec(Flow, spec, {} if stages is None else stages)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        stages: "Mapping[str, Callable[..., Any] | Flow[Any, Any]] | None" = None,
    ) -> "Flow[Any, Any]":
        """A checked flow from a file of JSON or YAML.

        Args:
            path: The file. It is YAML if its name ends in `.yaml` or `.yml`, which needs `tramai[yaml]`.
            stages: The functions and flows that the definition may name.

        Raises:
            ConfigurationError: The file cannot be read, or has mistakes. All are listed, with their places.
        """
        return read_spec(Flow, read_file(path), {} if stages is None else stages)

    def __repr__(self) -> str:
        return f"<Flow {self.name} {self.version}>"

    @overload
    def stage(
        self,
        function: Callable[Parameters, Coroutine[Any, Any, T]],
        /,
        *,
        name: str | None = None,
        **settings: Unpack[_StageKeywords],
    ) -> Stage[Parameters, Coroutine[Any, Any, T], T]: ...
    @overload
    def stage(
        self,
        function: Callable[Parameters, T],
        /,
        *,
        name: str | None = None,
        **settings: Unpack[_StageKeywords],
    ) -> Stage[Parameters, T, T]: ...
    @overload
    def stage(self, /, *, name: str | None = None, **settings: Unpack[_StageKeywords]) -> _StageDecorator: ...
    def stage(
        self, function: Any = None, /, *, name: str | None = None, **settings: Unpack[_StageKeywords]
    ) -> Any:
        """Add a plain or async function as a stage. Use it as a decorator, with or without arguments.

        Args:
            function: Its first parameter is its input. Parameters whose type is a service,
                `StageContext` or `TramaiEngine` are filled in.
            name: By default, the function's.
            **settings: Any of those below.

        Keyword Args:
            retries (int): Further attempts after a failed one.
            timeout (float): Seconds for one attempt, with its validator.
            validate (Callable): A function of the output, and optionally of the context. It refuses
                the output by returning `False` or raising `Reject`.
            rerun (bool): `False` fails an interrupted stage as `outcome_unknown`, so it never runs twice.
            checkpoint (bool): Journal its model calls and tools as they go. When the step runs again
                they go on from there, and a tool that needs approval pauses the run.
            tools (Sequence): Replaces the tools of its model calls.
            skills (Sequence[Skill]): Added to the system prompt of its model calls.

        Returns:
            The stage, to use in routes. It can still be called like the function.

        Raises:
            ConfigurationError: A setting is unknown, or `function` is not callable. `check` reports
                all other mistakes.

        Example:
            ```python
            @flow.stage(retries=2, timeout=30)
            async def draft(brief: str, writer: Writer) -> str:
                return await writer.draft(brief)
            ```
        """
        _refuse_unknown("stage", settings, _StageKeywords)

        def add(function: Any) -> Any:
            if not callable(function):
                raise ConfigurationError(f"A stage is a function, not {function!r}. Give its name as name=.")
            own_name = function.name if isinstance(function, Stage) else getattr(function, "__name__", "")
            return self._add(Stage(name or own_name, unwrapped(function), StageSettings(**settings)))

        return add if function is None else add(function)

    def include(self, flow: "Flow[Any, T]", *, scope: Scope = "call", name: str | None = None) -> Node[T]:
        """Add another flow as one step.

        Args:
            flow: The sub-flow.
            scope: What it shares with this flow: "call" shares the session, "compose" shares the
                session and the notes, and "delegate" shares neither.
            name: The step's name. By default, the sub-flow's.

        Returns:
            The step, to use in routes.

        Raises:
            ConfigurationError: `flow` is not a `Flow`.
        """
        if not isinstance(flow, Flow):
            raise ConfigurationError(f"include takes a Flow, not {flow!r}.")
        return self._add(SubFlow(name or flow.name, flow, scope))

    def pause(
        self,
        name: str,
        *,
        input: TypeForm[Any] = Any,
        output: TypeForm[T] = Any,
        timeout: float | None = None,
    ) -> Node[T]:
        """Add a stop, which shows its input as a request and goes on with the answer.

        Args:
            name: The step's name.
            input: The type of what is shown.
            output: The type of the answer.
            timeout: Seconds to wait. Unanswered by then, the step fails as `timeout`, which an error
                route can take. With no such route, a resume asks again.

        Returns:
            The step, to use in routes.
        """
        return self._add(Pause(name, input, output, timeout))

    def sleep(self, name: str, *, seconds: float) -> Node[Any]:
        """Add a step that passes its input on after a time, and holds no process meanwhile.

        A run that can only wait gives `Paused`. Once its `due` has come, `recover` or `resume` goes on.

        Args:
            name: The step's name.
            seconds: How long, from when the step begins.

        Returns:
            The step, to use in routes.
        """
        return self._add(Sleep(name, seconds))

    # mypy types a lambda only against one signature, so each function that takes a context has an overload.
    @overload
    def route(
        self,
        source: Place,
        *,
        to: Places,
        on_error: Literal[True] | str | Sequence[str],
        **options: Unpack[_ErrorRouteKeywords],
    ) -> None: ...
    @overload
    def route(self, source: Source[T], *, to: Places, **options: Unpack[_RouteKeywords[T]]) -> None: ...
    @overload
    def route(self, source: Source[T], *, to: Places, when: WithContext[T, object], **more: Any) -> None: ...
    @overload
    def route(self, source: Source[T], *, to: Places, send: WithContext[T, object], **more: Any) -> None: ...
    @overload
    def route(
        self, source: Source[T], *, to: Places, remember: WithContext[T, object], **more: Any
    ) -> None: ...
    @overload
    def route(self, source: Source[T], *, to: Places, each: WithContext[T, object], **more: Any) -> None: ...
    @overload
    def route(self, source: Source[T], *, to: Places, pick: WithContext[T, object], **more: Any) -> None: ...
    def route(self, source: Place, *, to: Any, on_error: Any = False, **options: Any) -> None:
        """Say where a step's output goes. The first route that matches wins.

        A route's functions get the output, and a read-only `StageContext` if they have a second parameter.

        Args:
            source: A step, its name, or `START`.
            to: A step, its name or `END`. A list of them is a fork, or the choices of `pick`.
            on_error: A failure code, a list of them, or `True`. The route then takes the step's
                `Failure` in place of its output.
            **options: Any of those below.

        Keyword Args:
            when (Callable): The route matches only if this gives a true value.
            send (Callable): Gives what the next step gets, in place of the output.
            remember (Callable): Gives a note, or a list of notes, to add to `context.notes`.
            each (Callable): Gives a list. Each item gets a branch of its own.
            pick (Callable): Gives the name or names, among `to`, to go to.
            join (Node | str): The stage that gets the list of the branches' results, or `END`.
            limit (int): How many branches run at once. 128 by default.

        Raises:
            ConfigurationError: An option is unknown. `check` reports all other mistakes.

        Example:
            ```python
            flow.route(review, when=lambda verdict: verdict.ok, to=END)
            flow.route(split, each=lambda book: book.pages, to=summarise, join=merge)
            flow.route(signoff, on_error="timeout", to=escalate)
            ```
        """
        _refuse_unknown("route", options, _RouteKeywords)
        join, limit = options.pop("join", None), options.pop("limit", None)
        functions = {name: function for name, function in options.items() if function is not None}
        self._routes.append(
            DeclaredRoute(
                source=source, to=to, join=join, on_error=on_error, limit=limit, functions=functions
            )
        )
        self._built = None

    def check(self) -> None:
        """Look for mistakes. A runner does this before it starts.

        Raises:
            ConfigurationError: One, with every mistake.

        Warns:
            UserWarning: For each thing that is allowed but can never happen, such as a condition that
                the schemas rule out, a route whose types cannot fit, or a timeout route from a step with
                no timeout.
        """
        self._has_warned = False
        for misfit in misfits(self._graph()):
            warnings.warn(f"In the flow {self.name!r}: {misfit}", UserWarning, stacklevel=2)

    def to_mermaid(self) -> str:
        """The stages and routes as a Mermaid flowchart.

        Raises:
            ConfigurationError: The flow has mistakes.
        """
        return to_mermaid(self._graph().outline)

    def _graph(self) -> Graph:
        if self._built is None:
            self._built, self._has_warned = build_graph(self), False
        if not self._has_warned:
            self._has_warned = True
            for doubt in self._built.doubts:
                warnings.warn(f"In the flow {self.name!r}: {doubt}", UserWarning, stacklevel=3)
        return self._built


def _refuse_unknown(method: str, given: Mapping[str, Any], keywords: Any) -> None:
    for name in given.keys() - keywords.__annotations__.keys():
        raise ConfigurationError(
            f"{method} has no option {name!r}. {suggest(name, keywords.__annotations__)}"
        )

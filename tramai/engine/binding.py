"""An operation with its settings resolved against an engine."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tramai.core.checks import a_type, mistakes
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Message
from tramai.engine.examples import example_messages
from tramai.engine.output import Output
from tramai.engine.routes.embedding import embedding_problems
from tramai.engine.routes.route import Route
from tramai.engine.runtime import Runtime
from tramai.service.api_keys import ApiKeys
from tramai.service.definition import Operation
from tramai.service.generics import filled
from tramai.service.options import Options
from tramai.service.settings import SETTING_CHECKS, Settings, overlaid
from tramai.tools.definition import Tool
from tramai_structured.cache import type_key

if TYPE_CHECKING:
    from tramai.engine.tunings import BoundTuning

NEEDS_MEMORY = (
    "A conversation needs a memory. Pass one to the engine, as in memory=MessageWindowChatMemory()."
)
_MOST_CHOSEN_TYPES = 256  # that an operation remembers the schemas of


@dataclass(frozen=True, slots=True)
class Binding:
    operation: Operation
    output: Output
    settings: Settings
    routes: tuple[Route, ...]
    tools: tuple[Tool | str, ...]
    timeout_counts: bool = True  # against the breaker
    escalation: tuple[Route, ...] = ()
    needs_keys: bool = False  # some of its routes serve only the calls that bring a key
    examples: tuple[Message, ...] = ()
    tunings: Mapping[str | None, "BoundTuning"] = field(default_factory=dict)  # by namespace
    # The output and the examples for each type that a call has chosen.
    chosen: dict[Hashable, tuple[Output, tuple[Message, ...]]] = field(default_factory=dict)


def bind(runtime: Runtime, operation: Operation, problems: list[str]) -> Binding | None:
    settings = operation.settings
    routes, escalation = _routes(runtime, operation, settings, problems)
    tools = runtime.toolbox.check(settings.tools, operation.local_names, problems)
    problems += private_problems(operation, runtime.toolbox.known(tools))
    if operation.roles.conversation and runtime.memory is None:
        problems.append(f"{operation.roles.conversation!r} is a ConversationId. {NEEDS_MEMORY}")
    for applies, what in (
        (operation.returns.stream, "A stream"),
        (settings.tools, "An operation with tools"),
        (operation.roles.conversation, "An operation with a ConversationId"),
    ):
        if settings.cacheable and applies:
            problems.append(f"{what} cannot be cacheable. Set cacheable=False on it.")
    # Until a call chooses the type, any value stands in for it.
    returned = filled(operation.returns.type, dict.fromkeys(operation.roles.types, Any))
    try:
        output = Output(operation, runtime.structured_output, returned)
    except ConfigurationError as error:
        problems.append(str(error))
        return None
    examples = example_messages(operation, output, operation.examples, problems)
    needs_keys = any(route.host.lacks_own_key for route in routes + escalation)
    tunings: Mapping[str | None, BoundTuning] = {}
    if runtime.tunings:
        from tramai.engine.tunings import bind_tunings

        tunings = bind_tunings(runtime, operation, output, routes, problems)
    return Binding(
        operation,
        output,
        settings,
        routes,
        tools,
        escalation=escalation,
        needs_keys=needs_keys,
        examples=examples,
        tunings=tunings,
    )


def with_chosen_types(runtime: Runtime, binding: Binding, arguments: Mapping[str, Any]) -> Binding:
    """`binding` with the answer's type that a call's `type[T]` arguments choose."""
    operation, problems = binding.operation, list[str]()
    types = {variable: arguments[name] for variable, name in operation.roles.types.items()}
    for variable, name in operation.roles.types.items():
        # Text would be evaluated as a type's name, and `None` would make every answer None.
        if isinstance(types[variable], str | dict | None):
            raise ConfigurationError(
                f"{name} must be a type, such as Invoice, not {a_type(type(types[variable]))}. "
                "For a JSON Schema, pass tramai_structured.from_schema(schema)."
            )
    key = tuple(map(type_key, types.values()))
    if (known := binding.chosen.get(key)) is not None:
        return replace(binding, output=known[0], examples=known[1])
    try:
        output = Output(operation, runtime.structured_output, filled(operation.returns.type, types))
    except (ConfigurationError, TypeError, SyntaxError) as error:
        problems.append(f"{' and '.join(operation.roles.types.values())} must be a type of answer. {error}")
    else:
        examples = example_messages(operation, output, operation.examples, problems)
    if problems:
        raise mistakes(f"The call of {operation.service}.{operation.name}", problems)
    if len(binding.chosen) >= _MOST_CHOSEN_TYPES:
        binding.chosen.clear()
    binding.chosen[key] = output, examples
    return replace(binding, output=output, examples=examples)


def private_problems(operation: Operation, tools: Iterable[Tool]) -> list[str]:
    """Where the Private parameters of a method and of its tools do not match."""
    private, problems = operation.roles.private, []
    for tool in tools:
        problems += [
            f"The tool {tool.name!r} takes the Private {name!r}, which the method lacks. "
            f"Add `{name}: Private[...]` to the method."
            for name in tool.private
            if name not in private
        ]
        problems += [
            f"The tool {tool.name!r} has a plain parameter {name!r}, which the model would set, and the "
            "method has a Private of that name. Make the tool's Private too, or rename one."
            for name in private
            if name in tool.parameters.get("properties", ())
        ]
    return problems


def with_overrides(runtime: Runtime, binding: Binding, options: Options) -> Binding:
    overrides = {name: value for name, value in options.values.items() if name in SETTING_CHECKS}
    if not overrides and options.api_keys is None and not binding.needs_keys:
        return binding
    problems: list[str] = []
    settings = replace(binding.settings, **overlaid({"extra_body": binding.settings.extra_body}, overrides))
    routes, escalation = _routes(runtime, binding.operation, settings, problems, options.api_keys)
    routes, escalation = _with_a_key(routes), _with_a_key(escalation)
    if not routes and not problems:
        names = ", ".join(map(repr, runtime.router.provider_names(settings)))
        problems.append(
            f"No route is left that it has a key for. Give the option api_keys a key for one of {names}, "
            "or True to allow a provider's own, if it has one."
        )
    tools = binding.tools
    if "tools" in overrides:
        tools = runtime.toolbox.check(settings.tools, binding.operation.local_names, problems)
    if problems:
        raise mistakes(f"The call of {binding.operation.service}.{binding.operation.name}", problems)
    counts = _timeout_counts(binding, settings)
    return replace(
        binding, settings=settings, routes=routes, escalation=escalation, tools=tools, timeout_counts=counts
    )


def _with_a_key(routes: tuple[Route, ...]) -> tuple[Route, ...]:
    return tuple(route for route in routes if not route.host.lacks_own_key)


def _timeout_counts(declared: Binding, settings: Settings) -> bool:
    """A caller who is in more of a hurry than the operation says nothing about the route's health."""
    if "timeout" not in declared.operation.declared:
        return True
    return (settings.timeout or math.inf) >= (declared.settings.timeout or math.inf)


def _routes(
    runtime: Runtime,
    operation: Operation,
    settings: Settings,
    problems: list[str],
    keys: ApiKeys | None = None,
) -> tuple[tuple[Route, ...], tuple[Route, ...]]:
    """Those to ask first, and those to escalate to."""
    if operation.returns.embeds:
        routes = runtime.router.resolve(settings, problems, keys, embeds=True)
        problems += embedding_problems(routes)
        return routes, ()
    routes = runtime.router.resolve(settings, problems, keys)
    better = settings.escalate_to
    escalation = () if better is None else runtime.router.resolve(Settings(model=better), problems, keys)
    for route in routes + escalation:
        if operation.returns.stream and not hasattr(route.host.provider, "stream"):
            problems.append(
                f"The provider {route.host.name!r} cannot stream. Give it a `stream(request)` method."
            )
    return routes, escalation

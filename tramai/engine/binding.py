"""An operation with its settings resolved against an engine."""

import math
from dataclasses import dataclass, replace

from tramai.core.checks import mistakes
from tramai.core.errors import ConfigurationError
from tramai.engine.output import Output
from tramai.engine.routes.route import Route
from tramai.engine.runtime import Runtime
from tramai.service.definition import Operation
from tramai.service.options import Options
from tramai.service.settings import SETTING_CHECKS, Settings
from tramai.tools.definition import Tool

NEEDS_MEMORY = (
    "A conversation needs a memory. Pass one to the engine, as in memory=MessageWindowChatMemory()."
)


@dataclass(frozen=True, slots=True)
class Binding:
    operation: Operation
    output: Output
    settings: Settings
    routes: tuple[Route, ...]
    tools: tuple[Tool | str, ...]
    timeout_counts: bool = True  # against the breaker


def bind(runtime: Runtime, operation: Operation, problems: list[str]) -> Binding | None:
    settings = operation.settings
    routes = _routes(runtime, operation, settings, problems)
    tools = runtime.toolbox.check(settings.tools, operation.local_names, problems)
    if operation.conversation and runtime.memory is None:
        problems.append(f"{operation.conversation!r} is a ConversationId. {NEEDS_MEMORY}")
    for applies, what in (
        (operation.returns.stream, "A stream"),
        (settings.tools, "An operation with tools"),
        (operation.conversation, "An operation with a ConversationId"),
    ):
        if settings.cacheable and applies:
            problems.append(f"{what} cannot be cacheable. Set cacheable=False on it.")
    try:
        return Binding(operation, Output(operation, runtime.structured_output), settings, routes, tools)
    except ConfigurationError as error:
        problems.append(str(error))
        return None


def with_overrides(runtime: Runtime, binding: Binding, options: Options) -> Binding:
    overrides = {name: value for name, value in options.values.items() if name in SETTING_CHECKS}
    if not overrides:
        return binding
    problems: list[str] = []
    settings = replace(binding.settings, **overrides)
    routes = _routes(runtime, binding.operation, settings, problems)
    tools = binding.tools
    if "tools" in overrides:
        tools = runtime.toolbox.check(settings.tools, binding.operation.local_names, problems)
    if problems:
        raise mistakes(f"The call of {binding.operation.service}.{binding.operation.name}", problems)
    return Binding(
        binding.operation, binding.output, settings, routes, tools, _timeout_counts(binding, settings)
    )


def _timeout_counts(declared: Binding, settings: Settings) -> bool:
    """A caller who is in more of a hurry than the operation says nothing about the route's health."""
    if "timeout" not in declared.operation.declared:
        return True
    return (settings.timeout or math.inf) >= (declared.settings.timeout or math.inf)


def _routes(
    runtime: Runtime, operation: Operation, settings: Settings, problems: list[str]
) -> tuple[Route, ...]:
    routes = runtime.router.resolve(settings, problems)
    for route in routes:
        if operation.returns.stream and not hasattr(route.host.provider, "stream"):
            problems.append(
                f"The provider {route.host.name!r} cannot stream. Give it a `stream(request)` method."
            )
    return routes

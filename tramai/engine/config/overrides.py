"""The engine's `defaults=` and `operations=`, which lie below and above the settings in code."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tramai.core.checks import sift, suggest
from tramai.service.definition import Operation
from tramai.service.settings import SETTING_CHECKS, overlaid


def settings_problem(place: str, settings: object) -> str | None:
    if settings is not None and not isinstance(settings, Mapping):
        return f'{place} must be a dictionary of settings, such as {{"timeout": 30}}.'
    problems = sift({str(name): value for name, value in (settings or {}).items()}, SETTING_CHECKS)[1]
    return " ".join(f"{place}: {problem}" for problem in problems) or None


def operations_problem(place: str, operations: object) -> str | None:
    if operations is not None and not isinstance(operations, Mapping):
        return f'{place} must be a dictionary, such as {{"Billing.extract": {{"timeout": 30}}}}.'
    problems = (
        settings_problem(f"{place}[{name!r}]", settings)
        if is_operation_name(name)
        else f'{place}: {name!r} must be written "Service.method".'
        for name, settings in (operations or {}).items()
    )
    return " ".join(filter(None, problems)) or None


def is_operation_name(name: object) -> bool:
    return isinstance(name, str) and name.count(".") == 1 and all(map(str.isidentifier, name.split(".")))


def with_arguments(file: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The engine's keywords from a file, with those that the program gives on top."""
    both = {**file, **arguments}
    for name in ("defaults", "operations", "prices"):
        if isinstance(arguments.get(name), Mapping):
            both[name] = overlaid(file[name], arguments[name])
    if isinstance(arguments.get("operations"), Mapping):
        for name, settings in arguments["operations"].items():
            if isinstance(settings, Mapping):
                both["operations"][name] = overlaid(file["operations"].get(name, {}), settings)
    return both


class Overrides:
    """The default `model` is the router's business, like the engine's own `model`."""

    def __init__(self, defaults: Mapping[str, Any], operations: Mapping[str, Mapping[str, Any]]) -> None:
        self._defaults = {name: value for name, value in defaults.items() if name != "model"}
        self._services: dict[str, dict[str, dict[str, Any]]] = {}
        for name, settings in operations.items():
            service, _, method = name.partition(".")
            self._services.setdefault(service, {})[method] = dict(settings or {})

    def apply(self, service: str, operations: Sequence[Operation], problems: list[str]) -> list[Operation]:
        named, methods = self._services.get(service, {}), [each.name for each in operations]
        problems += [
            f"`operations` names {service}.{method}, which does not exist. {suggest(method, methods)}"
            for method in named
            if method not in methods
        ]
        return [self._applied(each, named.get(each.name, {})) for each in operations]

    def _applied(self, operation: Operation, above: Mapping[str, Any]) -> Operation:
        if not self._defaults and not above:
            return operation
        declared = {name: getattr(operation.settings, name) for name in operation.declared}
        given = overlaid(self._defaults, overlaid(declared, above))
        if operation.returns.embeds and "tools" not in above:
            given.pop("tools", None)  # a default, like its service's, is meant for the other operations
        settings = replace(operation.settings, **given)
        is_default = "cacheable" not in declared and "cacheable" not in above
        if is_default and (operation.returns.stream or settings.tools or operation.roles.conversation):
            settings = replace(settings, cacheable=False)  # a default reaches only what can be cached
        return replace(operation, settings=settings, declared=frozenset(given))

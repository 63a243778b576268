"""Reads a decorated Protocol, and notes every mistake that needs no engine to be seen."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, get_origin

from tramai.core.cases import Case
from tramai.core.checks import sift, suggest
from tramai.core.errors import ConfigurationError
from tramai.core.hints import local_names, type_hints
from tramai.service.decorators import OperationNote, ServiceNote, operation_note, service_note
from tramai.service.generics import filled, type_arguments
from tramai.service.inputs.roles import Roles, read_roles, type_choosers
from tramai.service.inputs.texts import read_texts
from tramai.service.inputs.validators import Validator, read_validators
from tramai.service.prompt import Prompt
from tramai.service.returns import Returns, read_returns
from tramai.service.settings import SETTING_CHECKS, Settings, overlaid
from tramai.service.template import Template


@dataclass(frozen=True, slots=True)
class Operation:
    service: str
    name: str
    description: str
    function: Callable[..., Any]
    signature: inspect.Signature  # with `self`, and with annotations resolved
    roles: Roles
    prompt: Prompt
    returns: Returns
    settings: Settings
    declared: frozenset[str]  # the settings that it or its service names
    local_names: Mapping[str, Any]
    examples: tuple[Case, ...]
    validators: tuple[Validator, ...]


def read_service(declared: Any, problems: list[str]) -> list[Operation]:
    """The operations of a service. A wrong part is replaced, so that the rest can still be checked."""
    service, types = get_origin(declared) or declared, type_arguments(declared)
    name = service.__name__
    if not getattr(service, "_is_protocol", False):
        problems.append(f"{name} is not a Protocol. Declare it as `class {name}(Protocol)`.")
    note = service_note(service)
    if note is None:
        problems.append(f"{name} is not a service. Put @ai_service above it.")
        note = ServiceNote(None, {}, {})
    settings, wrong = sift(note.settings, SETTING_CHECKS)
    system = None if note.system is None else _template(note.system, wrong)
    problems += [f"@ai_service: {problem}" for problem in wrong]

    operations = []
    for method, member, owner in _members(service):
        found: list[str] = []
        marked = operation_note(member)
        if marked is None or not inspect.isfunction(member):
            found.append("It is not an operation. Make it an ordinary method, with @operation above it.")
        else:
            names = {**local_names(owner), **(service_note(owner) or note).local_names, **vars(owner)}
            names = {key: value for key, value in names.items() if operation_note(value) is None}
            names |= {each.__name__: each for each in vars(owner).get("__type_params__", ())}
            # A decorator's plain wrapper does not make an `async def` blocking.
            inner = inspect.unwrap(member, stop=inspect.iscoroutinefunction)
            function = inner if inspect.iscoroutinefunction(inner) else member
            operations.append(
                _operation(
                    name, method, function, marked, system, settings, names, types.get(owner, {}), found
                )
            )
        problems += [f"{method}: {problem}" for problem in found]
    if not operations and not problems:
        problems.append(f"{name} has no operations. Add a method with @operation above it.")
    return operations


def _members(service: type) -> Iterator[tuple[str, Any, type]]:
    seen = set()
    for owner in service.__mro__:
        if owner in (object, Protocol, Generic):
            continue
        for name, member in vars(owner).items():
            is_method = hasattr(type(member), "__get__") or operation_note(member) is not None
            is_special = name.startswith("__") and name != "__call__"
            if is_method and not is_special and name not in seen:
                seen.add(name)
                yield name, member, owner


def _operation(
    service: str,
    name: str,
    function: Callable[..., Any],
    note: OperationNote,
    system: Template | None,
    service_settings: Mapping[str, Any],
    names: Mapping[str, Any],
    types: Mapping[Any, Any],
    problems: list[str],
) -> Operation:
    settings, wrong = sift(note.settings, SETTING_CHECKS)
    problems += wrong
    signature, returns, choosers = _signature(function, names, types, problems)
    parameters = [_with_types(each, types) for each in list(signature.parameters.values())[1:]]
    roles = read_roles(parameters, choosers, problems)
    sent = roles.sent

    source = inspect.cleandoc(function.__doc__ or "") if note.prompt is None else note.prompt
    if not source and not sent:
        problems.append('It has nothing to send. Write a prompt, as in @operation("..."), or a docstring.')
    user = _template(source, problems)
    for kind, template in (("prompt", user), ("system prompt", system)):
        for unknown in sorted(template.names - set(sent)) if template else ():
            why = roles.why_not_sent(unknown) or f"which is not a parameter. {suggest(unknown, sent)}"
            problems.append(f"The {kind} uses {unknown!r}, {why}")
    given = overlaid(service_settings, settings)
    prompt = Prompt(system, user, sent)
    if returns.embeds:
        prompt = read_texts(signature, roles, user, returns.embeds == "many", problems)
        if note.examples or note.validate or settings.get("tools"):
            problems.append("An embedding call takes no examples, validate or tools. Take them off it.")
        given.pop("tools", None)  # its service's
    return Operation(
        service,
        name,
        source,
        function,
        signature,
        roles,
        prompt,
        returns,
        Settings(**given),
        frozenset(given),
        names,
        _examples(note.examples, problems),
        read_validators(note.validate, [each.name for each in parameters], problems),
    )


def _with_types(parameter: inspect.Parameter, types: Mapping[Any, Any]) -> inspect.Parameter:
    """A generic service may be given a `Private` for a type variable, as in `Support[Private[User]]`."""
    try:
        return parameter.replace(annotation=filled(parameter.annotation, types))
    except (ConfigurationError, TypeError):  # unlike a return type, a parameter's may stay open
        return parameter


def _examples(given: object, problems: list[str]) -> tuple[Case, ...]:
    if isinstance(given, list | tuple) and all(isinstance(each, Case) for each in given):
        return tuple(given)
    problems.append('examples must be a list of Case, as in [Case({"text": "..."}, answer)].')
    return ()


def _signature(
    function: Callable[..., Any], names: Mapping[str, Any], types: Mapping[Any, Any], problems: list[str]
) -> tuple[inspect.Signature, Returns, dict[Any, str]]:
    """The signature, what it returns, and the parameters that fill type variables left in that."""
    signature = inspect.signature(function)
    if next(iter(signature.parameters), None) != "self":
        problems.append("Its first parameter must be `self`.")
    try:
        hints = type_hints(function, names)
        parameters = [p.replace(annotation=hints.get(p.name, p.empty)) for p in signature.parameters.values()]
        signature = signature.replace(parameters=parameters)
        if "return" not in hints:
            raise ConfigurationError("It has no return type. Add one, such as `-> str`.")
        choosers = {
            variable: name for variable, name in type_choosers(hints).items() if variable not in types
        }
        unfilled = {variable: variable for variable in choosers}
        returned = filled(hints["return"], {**types, **unfilled})
        choosers = {
            v: name for v, name in choosers.items() if filled(returned, unfilled | {v: Any}) != returned
        }
        is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        returns = read_returns(returned, is_async=is_async)
    except ConfigurationError as error:
        problems.append(str(error))
        return signature, Returns(str, blocking=True), {}
    return (
        signature.replace(return_annotation=None if returned is type(None) else returned),
        returns,
        choosers,
    )


def _template(source: object, problems: list[str]) -> Template:
    try:
        if not isinstance(source, str):
            raise ConfigurationError(f"A prompt must be a str, not {type(source).__name__}.")
        return Template(source)
    except ConfigurationError as error:
        problems.append(str(error))
        return Template("")

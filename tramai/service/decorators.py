"""`@ai_service` and `@operation`. They only take notes: `create` does the checking."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, Unpack, overload

from tramai.core.cases import Case
from tramai.core.hints import local_names
from tramai.service.settings import SettingKeywords

Class = TypeVar("Class", bound=type)
Method = TypeVar("Method", bound=Callable[..., Any])


class ServiceNote(NamedTuple):
    system: str | None
    settings: Mapping[str, Any]
    local_names: Mapping[str, Any]


class OperationNote(NamedTuple):
    prompt: str | None
    settings: Mapping[str, Any]
    examples: Any
    validate: Any


# `typing` takes any attribute of a Protocol for a member that implementations must have, unless its
# name starts like this.
_SERVICE_NOTE = "_abc_tramai_service"


def service_note(service: object) -> ServiceNote | None:
    return getattr(service, _SERVICE_NOTE, None) if isinstance(service, type) else None


def operation_note(method: object) -> OperationNote | None:
    return getattr(method, "_tramai_operation", None)


@overload
def ai_service(service: Class, /) -> Class: ...
@overload
def ai_service(
    system: str | None = None, **settings: Unpack[SettingKeywords]
) -> Callable[[Class], Class]: ...
def ai_service(system: Any = None, **settings: Any) -> Any:
    """Mark a Protocol as a service, whose methods are model calls. `create` reports any mistake in it.

        @ai_service(system="You are a billing assistant.", model="openai:gpt-6-luna")
        class Billing(Protocol):
            @operation("Extract the invoice.")
            def extract(self, text: str) -> Invoice: ...

    Args:
        system: The system prompt of all its operations. It is a template, and may use their parameters.
        **settings: Such as `model`, `timeout` or `tools`. They hold for each operation that sets no other.
    """
    if isinstance(system, type):
        return ai_service()(system)

    def mark(service: Any) -> Any:
        setattr(service, _SERVICE_NOTE, ServiceNote(system, settings, local_names(service)))
        return service

    return mark


@overload
def operation(method: Method, /) -> Method: ...
@overload
def operation(
    prompt: str | None = None,
    *,
    examples: Sequence[Case] = (),
    validate: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
    **settings: Unpack[SettingKeywords],
) -> Callable[[Method], Method]: ...
def operation(prompt: Any = None, *, examples: Any = (), validate: Any = None, **settings: Any) -> Any:
    """Mark a method as a model call. `create` reports any mistake in it.

    Args:
        prompt: A template. Without one, the docstring is the prompt.
        examples: Cases that are sent before the prompt, as earlier turns.
        validate: A function, or a list of them, plain or async. Each gets the value and then, by name, the
            method's parameters that it declares. `False`, a `Reject` or a `ValueError` leads to a repair.
        **settings: Settings for this method, in place of the service's.
    """
    if inspect.isfunction(prompt):
        return operation()(prompt)

    def mark(method: Any) -> Any:
        with contextlib.suppress(AttributeError):  # a property, which `create` reports
            method._tramai_operation = OperationNote(prompt, settings, examples, validate)
        return method

    return mark

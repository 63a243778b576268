"""The functions of `@operation(validate=)`, and what their verdicts mean."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from tramai.core.checks import a_type, suggest
from tramai.core.errors import ConfigurationError, Reject

_Parameter = inspect.Parameter


class Refused(ValueError):
    """A validator refused a value. Its reason is the user's text, which no interceptor has seen yet."""


class Validator(NamedTuple):
    function: Callable[..., Any]
    name: str
    parameters: tuple[str, ...]  # those of the method that it takes

    def judge(self, verdict: object) -> None:
        """Raise `Refused` unless `verdict`, which the function returned or raised, accepts the value."""
        if verdict is None or verdict is True:
            return
        if verdict is False or isinstance(verdict, Reject | ValueError):
            check = "a check" if self.name == "<lambda>" else f"the check {self.name}"
            raise Refused((verdict is not False and str(verdict)) or f"The answer failed {check}.")
        raise ConfigurationError(
            f"The validator {self.name} returned {a_type(type(verdict))}. Return None or True to accept, "
            'and False or Reject("why") to refuse. It cannot change the value.'
        )


def read_validators(given: object, parameters: Collection[str], problems: list[str]) -> tuple[Validator, ...]:
    validators = []
    for function in given if isinstance(given, list | tuple) else [] if given is None else [given]:
        try:
            validators.append(_validator(function, parameters))
        except ConfigurationError as error:
            problems.append(str(error))
    return tuple(validators)


def _validator(function: Any, parameters: Collection[str]) -> Validator:
    if not callable(function):
        raise ConfigurationError(f"validate must be a function or a list of them, not {function!r}.")
    name = getattr(function, "__name__", type(function).__name__)
    try:
        signature = inspect.signature(function)
        signature.bind_partial(None)
    except ValueError:  # a built-in with no signature gets the value alone
        return Validator(function, name, ())
    except TypeError:
        raise ConfigurationError(
            f"The validator {name} must take the value as its first parameter."
        ) from None
    taken = []
    for each in list(signature.parameters.values())[1:]:
        if each.kind in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD):
            continue
        if each.name in parameters and each.kind is not _Parameter.POSITIONAL_ONLY:
            taken.append(each.name)
        elif each.default is each.empty:
            raise ConfigurationError(
                f"The validator {name} takes {each.name!r}, which is not a parameter of the method "
                f"that it can be given by name. {suggest(each.name, parameters)}"
            )
    return Validator(function, name, tuple(taken))

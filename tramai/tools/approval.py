"""A tool's `needs_approval`, where it is a function of the tool's arguments."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from tramai.core.checks import suggest
from tramai.core.errors import ConfigurationError

NeedsApproval = bool | Callable[..., Any]


def check_needs_approval(value: object) -> None:
    if not isinstance(value, bool) and not callable(value):
        raise ConfigurationError(
            f"needs_approval must be True, False or a function of the tool's parameters, not {value!r}."
        )


def approval_question(
    function: Callable[..., Any], offered: Collection[str]
) -> Callable[[Mapping[str, Any]], Callable[[], Any]]:
    """What binds `function` to those of a call's values that it declares. `offered` has their names."""
    taken, takes_all = [], False
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.VAR_KEYWORD:
            takes_all = True
        elif each.name in offered and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            taken.append(each)
        elif each.default is each.empty and each.kind is not each.VAR_POSITIONAL:
            raise ConfigurationError(
                f"Its needs_approval takes {each.name!r}, which is not a parameter of the tool that it can "
                f"be given by name. {suggest(each.name, offered)}"
            )

    def bound(values: Mapping[str, Any]) -> Callable[[], Any]:
        # Only a JSON Schema can leave an argument out that has no default.
        absent = {each.name: None for each in taken if each.default is each.empty}
        wanted = (
            values if takes_all else {each.name: values[each.name] for each in taken if each.name in values}
        )
        return partial(function, **{**absent, **wanted})

    return bound

"""Annotations that name types defined inside a function."""

import inspect
import re
import sys
import typing
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from tramai.core.errors import ConfigurationError

_TYPE_MODULES = ("typing", "types", "typing_extensions")


def local_names(definition: Any) -> dict[str, Any]:
    """From the running functions that enclose `definition`: types, modules, and what its annotations name.

    Annotations that are strings cannot reach these later, so they are taken while the functions run.
    """
    names: dict[str, Any] = {}
    qualname = getattr(definition, "__qualname__", "")
    frame: FrameType | None = sys._getframe(1) if "<locals>" in qualname else None
    while frame is not None:
        if qualname.startswith(f"{frame.f_code.co_qualname}.<locals>.") and (
            frame.f_globals.get("__name__") == definition.__module__
        ):
            used = _words_in_annotations(definition)
            names = {k: v for k, v in frame.f_locals.items() if _is_type(v) or k in used} | names
        frame = frame.f_back
    return names


def _words_in_annotations(definition: Any) -> set[str]:
    functions = vars(definition).values() if isinstance(definition, type) else [definition]
    hints = [hint for each in functions for hint in getattr(each, "__annotations__", {}).values()]
    return {word for hint in hints if isinstance(hint, str) for word in re.findall(r"\w+", hint)}


def _is_type(value: object) -> bool:
    return isinstance(value, type) or inspect.ismodule(value) or type(value).__module__ in _TYPE_MODULES


def type_hints(function: Callable[..., Any], names: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function, localns=dict(names), include_extras=True)
    except (NameError, AttributeError, TypeError, SyntaxError) as error:
        raise ConfigurationError(
            f"An annotation cannot be resolved ({error}). Define or import the type before this point, "
            "outside `if TYPE_CHECKING`."
        ) from None

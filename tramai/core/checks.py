"""Checks on what users configure."""

import builtins
import difflib
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from types import NoneType
from typing import Any

from tramai.core.errors import ConfigurationError

# Given a keyword's name and value, says what is wrong, or gives `None`.
Check = Callable[[str, Any], str | None]


def expect(wanted: str, accepts: Callable[[Any], bool]) -> Check:
    return lambda name, value: None if accepts(value) else f"{name} must be {wanted}, not {_shown(value)}."


def _shown(value: object) -> str:
    """A URL is often passed in place of a store, and its password must not reach a log."""
    return re.sub(r"://.*@", "://...@", repr(value), count=1)


def number_problem(
    name: str, value: object, *, whole: bool = False, zero: bool = False, optional: bool = False
) -> str | None:
    """What is wrong with `value` as a positive number, or `None`."""
    if value is None and optional:
        return None
    if (
        isinstance(value, int | float)
        and not isinstance(value, bool)
        and (isinstance(value, int) or (not whole and math.isfinite(value)))
        and (value > 0 or (zero and value == 0))
    ):
        return None
    wanted = f"a {'whole ' if whole else ''}number {'of 0 or more' if zero else 'above 0'}"
    hint = " Pass seconds, as its total_seconds() gives." if isinstance(value, timedelta) else ""
    return f"{name} must be {wanted}{', or None' if optional else ''}, not {value!r}.{hint}"


def check_number(
    name: str, value: object, *, whole: bool = False, zero: bool = False, optional: bool = False
) -> None:
    if problem := number_problem(name, value, whole=whole, zero=zero, optional=optional):
        raise ConfigurationError(problem)


def sift(given: Mapping[str, Any], checks: Mapping[str, Check]) -> tuple[dict[str, Any], list[str]]:
    """The keywords that are right, and a sentence on each that is not."""
    right, problems = {}, []
    for name, value in given.items():
        if name not in checks:
            problems.append(f"There is no setting {name!r}. {suggest(name, checks)}")
        elif problem := checks[name](name, value):
            problems.append(problem)
        else:
            right[name] = value
    return right, problems


def broken(rules: Mapping[str, bool]) -> list[str]:
    """The rules that are broken. Each is a sentence for the user, with whether it was broken."""
    return [rule for rule, is_broken in rules.items() if is_broken]


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that helps with a name that was not found."""
    names = sorted(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def mistakes(subject: str, problems: Sequence[str]) -> ConfigurationError:
    """One error that lists every problem."""
    count = "1 mistake" if len(problems) == 1 else f"{len(problems)} mistakes"
    return ConfigurationError(f"{subject} has {count}:" + "".join(f"\n  - {line}" for line in problems))


def a_type(kind: type) -> str:
    """A type's name with its article, as in "an int"."""
    name = kind.__name__
    if kind is NoneType:
        return "None"
    if kind.__module__ != "builtins" and hasattr(builtins, name):  # numpy's `bool` is not Python's
        name = f"{kind.__module__}.{name}"
    return f"an {name}" if re.match(r"(?i)_*([aeio]|u(?!s|ni|r|ui))", name) else f"a {name}"


def described(value: object) -> str:
    """What kind of thing a wrong value is. Its own text may be a user's data, or a URL with a password."""
    return f"the class {value.__name__}" if isinstance(value, type) else a_type(type(value))

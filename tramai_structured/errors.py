"""The one error of this package, worded so that it can go back to the model as a correction."""

import reprlib
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from tramai_structured.values import MAX_DEPTH, MAX_LENGTH

MAX_MESSAGE = 2000
MAX_LISTED = 10

Path = Sequence[str | int]


class ParseError(ValueError):
    """A reply holds no single, whole, valid answer. `str(error)` says what to correct."""

    def __init__(self, message: str) -> None:
        super().__init__(_shorten(message, MAX_MESSAGE))


def too_deep() -> ParseError:
    return ParseError(f"The reply is nested too deeply; the limit is {MAX_DEPTH} levels.")


def too_long() -> ParseError:
    return ParseError(f"The reply is longer than {MAX_LENGTH:,} characters.")


def wrong_value(path: Path, why: str, value: Any) -> ParseError:
    return ParseError(f"The answer is not valid:\n{_line(path, why)} (got {reprlib.repr(value)})")


def invalid(error: ValidationError, first_index: int = 0) -> ParseError:
    """Word pydantic's errors. `first_index` is the place of a list item that was validated alone."""
    lines = ["The answer is not valid:"]
    for problem in error.errors(include_url=False, include_context=False)[:MAX_LISTED]:
        if problem["type"] == "json_invalid" and "recursion limit" in problem["msg"]:
            return too_deep()
        path = (first_index, *problem["loc"][1:]) if first_index else problem["loc"]
        got = "" if problem["type"] == "missing" else f" (got {reprlib.repr(problem['input'])})"
        lines.append(_line(path, problem["msg"]) + got)
    if error.error_count() > MAX_LISTED:
        lines.append(f"- and {error.error_count() - MAX_LISTED} more")
    return ParseError("\n".join(lines))


def _line(path: Path, why: str) -> str:
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return f"- {_shorten(place.removeprefix('.'), 200) or 'the value'}: {_shorten(why, 500)}"


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."

"""Prepare data for pydantic: respell what can mean one thing only, and refuse lax readings that guess.

Whatever is plainly of the wrong type is left for pydantic, and the user's validators, to judge.
"""

import math
import re
from decimal import Decimal
from typing import Any

from tramai_structured.errors import Path, wrong_value
from tramai_structured.scanner import read_alone
from tramai_structured.shape import TEMPORAL, Shape, fold
from tramai_structured.values import Number

BOOLEAN_WORDS = {"true": True, "yes": True, "false": False, "no": False}

_THOUSANDS = re.compile(r"\s*[-+]?[1-9][0-9]{0,2}\.000\s*")  # 1.000 is a thousand in much of the world


def conform(value: Any, shape: Shape, null_defaults: bool, path: Path = ()) -> Any:
    """Return plain JSON data. With `null_defaults`, a null that stands for a default is left out."""
    kind = type(value)
    if kind is str:
        return value if shape.takes_text else _string(value, shape, null_defaults, path)
    if kind is dict:
        return _object(value, shape.narrow(value), null_defaults, path)
    if kind is list:
        return [conform(item, shape.item(n), null_defaults, (*path, n)) for n, item in enumerate(value)]
    if kind is bool:
        if shape.is_numeric and not shape.allows(value):
            raise wrong_value(path, "Input should be a number, not true or false", value)
        return value
    return None if value is None else _number(value, shape, path)


def match_choice(text: str, shape: Shape) -> str | None:
    """The one enum value that `text` spells, in whatever case."""
    if text in shape.choices:
        return text
    wanted = _spelling(text)
    found = {choice for choice in shape.choices if isinstance(choice, str) and _spelling(choice) == wanted}
    return found.pop() if len(found) == 1 else None


def _spelling(text: str) -> str:
    # Only a separator between letters is free to vary: "A-" is not "A", nor "1-2" "12".
    return re.sub(r"(?<=[^\W\d_])[ _-](?=[^\W\d_])", " ", text.strip()).casefold()


def _object(data: dict[str, Any], shape: Shape, null_defaults: bool, path: Path) -> dict[str, Any]:
    fields = shape.fields
    result: dict[str, Any] = {}
    known = 0
    for key, value in data.items():
        if key not in fields and fields and not shape.takes_any_key and not _stays(key, data, shape, path):
            name = shape.field_for(key)
            if name is None:
                if value and not shape.arguments and fold(key) in ("error", "errors", "refusal"):
                    raise wrong_value((*path, key), "This is an error report, not an answer", value)
            elif name in result or name in data:
                if data.get(name, result.get(name)) != value:
                    raise wrong_value((*path, name), "This field is given twice", value)
                continue
            else:
                key = name
        known += key in fields
        if not (value is None and null_defaults and key in shape.null_means_default):
            result[key] = conform(value, shape.member(key), null_defaults, (*path, key))
    # Where no field is required, pydantic would turn any object at all into the defaults.
    is_unknown = data and not known and not shape.takes_any_key and not _is_open(shape, path)
    if is_unknown and any(not option.get("required") for option in shape.objects):
        raise wrong_value(path, f"Input should use the fields {', '.join(fields)}", list(data))
    return shape.default_tags | result if shape.tags else result


def _is_open(shape: Shape, path: Path) -> bool:
    """Whether a tool gets this object's unlisted keys."""
    is_given = shape.arguments == "open" or (shape.arguments == "open below the root" and bool(path))
    return is_given and not _forbids_others(shape)


def _stays(key: str, data: dict[str, Any], shape: Shape, path: Path) -> bool:
    """Whether an unlisted key of a tool's arguments is valid as it stands, and so is no misspelt field."""
    if not shape.arguments or _forbids_others(shape):
        return False
    name = shape.field_for(key)
    if name not in data and any(name in option.get("required", ()) for option in shape.objects):
        return False
    # A Python type would drop `userName`, so that is still read as `user_name`. But `_id` is not `id`.
    return _is_open(shape, path) or key.startswith("_")


def _forbids_others(shape: Shape) -> bool:
    return all(option.get("additionalProperties") is False for option in shape.objects)


def _number(value: int | float, shape: Shape, path: Path) -> Any:
    if not shape.is_any and not shape.is_numeric:
        if "decimal" in shape.formats:
            return value.text if isinstance(value, Number) else value
        if "boolean" in shape.kinds:
            raise wrong_value(path, "Input should be true or false, not a number", value)
        if shape.formats & TEMPORAL:
            raise wrong_value(path, "Input should be an ISO 8601 string, not a number", value)
    if not isinstance(value, Number):
        return value
    if "integer" in shape.kinds and "number" not in shape.kinds and not shape.is_any:
        if "decimal" in shape.formats:
            return value.text
        try:
            exact = Decimal(value.text)
            is_whole = exact == exact.to_integral_value()
        except ArithmeticError:
            is_whole = False
        if not is_whole or _THOUSANDS.fullmatch(value.text):
            raise wrong_value(path, "Input should be an integer, with no fractional part", value.text)
        if abs(value) >= 2**53:  # a float has lost digits by now
            return int(exact)
    return float(value)


def _string(text: str, shape: Shape, null_defaults: bool, path: Path) -> Any:
    if shape.choices and (choice := match_choice(text, shape)) is not None:
        return choice
    if (shape.objects or shape.arrays) and text.lstrip().startswith(("{", "[", '"')):
        inner = read_alone(text)
        return text if inner is None else conform(inner, shape, null_defaults, path)
    try:
        amount = float(text)
    except ValueError:
        amount = None
    if shape.is_numeric and amount is not None:
        if not math.isfinite(amount):
            raise wrong_value(path, "Input should be a finite number", text)
        if "number" not in shape.kinds and _THOUSANDS.fullmatch(text):
            raise wrong_value(path, "Input should be an integer, with no separators", text)
    elif shape.formats & TEMPORAL and amount is not None and "decimal" not in shape.formats:
        raise wrong_value(path, "Input should be an ISO 8601 string, not a number", text)
    elif "boolean" in shape.kinds and not shape.formats and text.lower() not in BOOLEAN_WORDS:
        raise wrong_value(
            path, "Input should be " + ("an allowed value" if shape.choices else "true or false"), text
        )
    return text

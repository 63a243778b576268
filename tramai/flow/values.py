"""Values cross between stages as JSON, so that a resumed run sees what the first did."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json, to_jsonable_python

from tramai_structured.adapter import adapt

Json = Any

_MAX_ERRORS = 5


class Codec:
    """One type, to JSON data and back. Both ways raise a `ValueError` that quotes no value."""

    def __init__(self, type: Any, names: Mapping[str, Any] | None = None) -> None:
        self.type = type
        self._adapter, self.schema, _ = adapt(type, names or None)

    def load(self, data: Json) -> Any:
        """A new object each time, so that no stage can change what another sees."""
        return self._parse(to_json(data))

    def dump(self, value: Any) -> Json:
        try:
            value = self._adapter.validate_python(value)
        except ValidationError as error:
            raise _worded(error) from None
        text = self._adapter.dump_json(value, by_alias=False, round_trip=True, warnings=False)
        if (again := self._parse(text)) != value:
            hint = "" if type(again) is type(value) else f" It comes back as {type(again).__name__}."
            raise ValueError(
                f"This {type(value).__name__} does not come back equal from JSON.{hint} Annotate its exact "
                "type, give each model of a union a Literal field of its own, and keep secrets, NaN and "
                "excluded fields out of it."
            )
        return from_json(text)

    def _parse(self, text: bytes) -> Any:
        try:
            return self._adapter.validate_json(text, by_name=True)
        except ValidationError as error:
            raise _worded(error) from None


def _worded(error: ValidationError) -> ValueError:
    found = error.errors(include_input=False, include_url=False)[:_MAX_ERRORS]
    return ValueError("; ".join(f"{'.'.join(map(str, e['loc'])) or error.title}: {e['msg']}" for e in found))


def as_json(value: Any) -> Json:
    """A value of no declared type, such as what a route sends. Its receiver validates it."""
    return copied(to_jsonable_python(value, by_alias=False, round_trip=True))


def copied(data: Json) -> Json:
    return from_json(to_json(data))


def exact_json(value: Any, what: str) -> Json:
    """A copy of `value`, which must be plain JSON data already."""
    try:
        data = from_json(to_json(value), allow_inf_nan=False)
    except ValueError:
        data = None
    if data != value:
        raise ValueError(
            f"{what} must be JSON: dictionaries with str keys, lists, str, numbers, bool and None."
        )
    return data

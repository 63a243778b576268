"""From JSON text or a dictionary to plain data of a known size and format."""

import json
import math
from collections.abc import Mapping
from typing import Any

from tramai.core.checks import a_type
from tramai.core.errors import ConfigurationError
from tramai.flow.spec.mistakes import Mistakes, shown, within
from tramai.flow.values import Json

FORMAT = 1
MAX_SIZE = 1_000_000
MAX_VALUES = 20_000
MAX_DEPTH = 48


class Pairs(tuple[tuple[str, Any], ...]):
    """An object as it was written, with any key that is there twice."""


def read_document(spec: object, found: Mistakes) -> dict[str, Json]:
    """A copy that shares nothing with `spec`."""
    if isinstance(spec, str | bytes):
        spec = _parse(spec)
    if not isinstance(spec, Mapping | Pairs):
        raise ConfigurationError(
            f"A flow definition is a JSON object, as text, bytes or a dictionary, not {type(spec).__name__}."
        )
    data: dict[str, Json] = _Copier(found).copy(spec, "", 1)
    if isinstance(format := data.get("format"), int | float) and format > FORMAT:
        raise ConfigurationError(
            f"The flow definition has format {shown(format)}, and this tramai reads format {FORMAT}. "
            "Upgrade tramai."
        )
    return data


def _parse(text: str | bytes) -> object:
    if len(text) > MAX_SIZE:
        raise over(f"{MAX_SIZE:,} characters")
    try:
        return json.loads(
            text.removeprefix("\ufeff") if isinstance(text, str) else text, object_pairs_hook=Pairs
        )
    except RecursionError:
        raise over(f"{MAX_DEPTH} levels") from None
    except UnicodeError as error:
        raise ConfigurationError(f"The flow definition is not Unicode ({error}). Save it as UTF-8.") from None
    except ValueError as error:
        raise ConfigurationError(f"The flow definition is not valid JSON. {error}") from None


def over(limit: str) -> ConfigurationError:
    return ConfigurationError(f"A flow definition may have at most {limit}. Make it smaller.")


class _Copier:
    """Counts as it goes, as a dictionary may hold itself, or one list a great many times."""

    def __init__(self, found: Mistakes) -> None:
        self._found, self._values, self._size = found, 0, 0

    def copy(self, value: object, place: str, depth: int) -> Json:
        self._values += 1
        if self._values > MAX_VALUES:
            raise over(f"{MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise over(f"{MAX_DEPTH} levels")
        if isinstance(value, Mapping | Pairs):
            return self._object(value.items() if isinstance(value, Mapping) else value, place, depth)
        if isinstance(value, list | tuple):
            return [self.copy(item, f"{place}[{n}]", depth + 1) for n, item in enumerate(value)]
        if isinstance(value, str):
            return self._text(value, place)
        if value is None or isinstance(value, bool):
            return value
        if type(value) is int and value.bit_length() <= 64:
            return value
        if type(value) is float and math.isfinite(value):
            return value
        self._found.add(
            place,
            "A number must be finite, and fit in 64 bits."
            if type(value) in (int, float)
            else f"{a_type(type(value)).replace('a', 'A', 1)} is not JSON. "
            "Pass functions in stages=, and types as schemas.",
        )
        return None

    def _object(self, pairs: Any, place: str, depth: int) -> dict[str, Json]:
        copy: dict[str, Json] = {}
        for key, value in pairs:
            if not isinstance(key, str):
                self._found.add(place, f"A key must be a string, not {type(key).__name__}.")
                continue
            key = self._text(key, place)
            if key in copy:
                self._found.add(within(place, key), "This key is there twice. Keep one.")
            copy[key] = self.copy(value, within(place, key), depth + 1)
        return copy

    def _text(self, text: str, place: str) -> str:
        self._size += len(text)
        if self._size > MAX_SIZE:
            raise over(f"{MAX_SIZE:,} characters")
        if (whole := text.encode(errors="replace").decode()) != text:
            self._found.add(place, "The text has half of a surrogate pair. Remove it.")
        return whole

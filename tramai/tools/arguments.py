"""Reads the arguments of a tool whose JSON Schema is given as data."""

import contextlib
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from pydantic_core import from_json

from tramai.core.errors import ConfigurationError
from tramai.core.json_schema import given_schema
from tramai_structured import ParseError
from tramai_structured.reader import Reader
from tramai_structured.values import MAX_LENGTH, decode


class SchemaArguments:
    """Arguments that are valid stay as they are, and only the others are mended.

    `keywords` are those that the tool's function takes, if it does not take any.
    """

    def __init__(self, schema: Mapping[str, Any], keywords: Collection[str] | None = None) -> None:
        kinds = schema.get("type", "object") if isinstance(schema, Mapping) else None
        if "object" not in (kinds if isinstance(kinds, list) else [kinds]):
            raise ConfigurationError('Its schema must be a dictionary with "type": "object".')
        self.schema, self._given, self._keywords = dict(schema), given_schema(schema), keywords

    def data(self, text: str) -> dict[str, Any]:
        """Raises a `ValueError` that tells the model what to correct."""
        with contextlib.suppress(ValueError, RecursionError):
            if len(text) <= MAX_LENGTH and isinstance(decode(text), dict):  # `decode` refuses a repeated key
                arguments: dict[str, Any] = self._given.validate(from_json(text))
                if self._keywords is None or all(key in self._keywords for key in arguments):
                    return arguments
        mended = self._mender.parse(text)
        if not isinstance(mended, dict):
            raise ParseError("They must be one JSON object.")
        return mended

    parse = data

    @cached_property
    def _mender(self) -> Reader:
        return Reader(self._given.type, arguments="open" if self._keywords is None else "open below the root")

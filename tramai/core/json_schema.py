"""JSON Schemas that come as data."""

from collections.abc import Mapping
from typing import Any

from tramai.core.errors import ConfigurationError
from tramai.core.extras import require
from tramai_structured.given.types import GivenSchema


def given_schema(schema: Mapping[str, Any]) -> GivenSchema:
    require("jsonschema", "A JSON Schema given as data", "jsonschema", "regress")
    try:
        return GivenSchema(schema)
    except ValueError as error:
        raise ConfigurationError(str(error)) from None


def schema_type(schema: Mapping[str, Any]) -> Any:
    """A type that pydantic validates by `schema`. No reference is ever fetched."""
    return given_schema(schema).type

"""JSON Schemas that come as data."""

import copy
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from tramai.core.errors import ConfigurationError
from tramai.core.extras import require

MAX_DEPTH = 64
MAX_VALUES = 50_000
_MAX_ERRORS = 10


def schema_type(schema: Mapping[str, Any]) -> Any:
    """A type that pydantic validates by `schema`. No reference is ever fetched."""
    require("jsonschema", "A JSON Schema given as data", "jsonschema")
    import jsonschema
    import referencing

    if not isinstance(schema, Mapping):
        raise ConfigurationError(f"A JSON Schema must be a dictionary, not {type(schema).__name__}.")
    references = list(_references(schema))
    schema = copy.deepcopy(dict(schema))
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ConfigurationError(
            f"The JSON Schema is not valid at {error.json_path}: {error.message}"
        ) from None
    validator = kind(schema, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER)
    for reference in references:
        _check_reference(schema, reference)

    def validate(value: Any) -> Any:
        try:
            errors = list(islice(validator.iter_errors(value), _MAX_ERRORS))
        except RecursionError:
            raise ValueError("the value is nested too deeply, or the schema refers to itself") from None
        if errors:
            raise ValueError("; ".join(f"{error.json_path}: {error.message[:300]}" for error in errors))
        return value

    return Annotated[Any, PlainValidator(validate), WithJsonSchema(schema)]


def _check_reference(schema: dict[str, Any], reference: str) -> None:
    from referencing import Registry, exceptions, jsonschema

    try:
        Registry().resolver_with_root(jsonschema.DRAFT202012.create_resource(schema)).lookup(reference)
    except (exceptions.Unresolvable, ValueError, TypeError):
        raise ConfigurationError(
            f"The JSON Schema refers to {reference!r}, which is not within it. Nothing is fetched: "
            'put the definition under "$defs".'
        ) from None


def _references(schema: Mapping[str, Any]) -> Iterator[str]:
    pending: list[tuple[Any, int]] = [(schema, 0)]
    for count, (node, depth) in enumerate(pending):
        if depth > MAX_DEPTH or count > MAX_VALUES:
            raise ConfigurationError(f"A JSON Schema may have {MAX_DEPTH} levels and {MAX_VALUES:,} values.")
        if isinstance(node, Mapping):
            if isinstance(reference := node.get("$ref"), str):
                yield reference
            pending += [(child, depth + 1) for child in node.values()]
        elif isinstance(node, list):
            pending += [(child, depth + 1) for child in node]

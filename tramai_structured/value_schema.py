"""The schema of a type's values, for data that a person gives as one of them."""

from typing import Any

from pydantic import TypeAdapter

from tramai_structured.adapter import _ReadingSchema
from tramai_structured.shape import Schema


def value_schema(adapter: TypeAdapter[Any]) -> Schema:
    return adapter.json_schema(schema_generator=_ValueSchema)


class _ValueSchema(_ReadingSchema):
    """Where a model is asked for one thing and a validator turns it into another, this has the other."""

    def function_before_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

    def function_wrap_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

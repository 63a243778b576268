"""Everything that is worked out once for a type."""

from collections.abc import Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json

from .errors import ParseError
from .strict import StrictForm


class Items:
    def feed(self, piece: str) -> list[Any]:
        return []


class Partials:
    def feed(self, piece: str) -> bool:
        return False

    def snapshot(self) -> Any:
        return None


class Reader:
    def __init__(self, type: Any, namespace: Mapping[str, Any] | None = None) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(type)
            self._adapter.rebuild(_types_namespace=namespace)
            self.schema: dict[str, Any] = self._adapter.json_schema()
        except (PydanticUserError, NameError) as error:
            raise TypeError(str(error)) from error

    def parse(self, text: str, form: StrictForm | None = None) -> Any:
        try:
            return self._adapter.validate_json(text)
        except ValidationError as error:
            raise ParseError(str(error)) from error

    def data(self, text: str, form: StrictForm | None = None) -> Any:
        return from_json(text)

    def items(self, form: StrictForm | None = None) -> Items:
        return Items()

    def partials(self, form: StrictForm | None = None) -> Partials:
        return Partials()

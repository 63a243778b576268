"""Everything that is worked out once for a type, and the reading of its replies."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from tramai_structured.adapter import adapt
from tramai_structured.errors import Path, invalid
from tramai_structured.exact import ExactCheck
from tramai_structured.shape import ARGUMENTS, Arguments, Shape
from tramai_structured.strict import StrictForm
from tramai_structured.validators import Validator
from tramai_structured.values import MAX_LENGTH, unfenced

if TYPE_CHECKING:
    from tramai_structured.items import Items
    from tramai_structured.partials import Partials
    from tramai_structured.tolerant import TolerantReader


class Reader:
    """Reads replies of one type. It keeps no state between replies, so threads may share it.

    `namespace` resolves the forward references of types that were defined inside a function.
    Wherever a method takes a `form`, it is the strict form that the model was asked to follow.
    `arguments` is set where the replies are a tool's arguments.
    """

    def __init__(
        self, type: Any, namespace: Mapping[str, Any] | None = None, *, arguments: Arguments | None = None
    ) -> None:
        adapter, self.schema, reading_schema = adapt(type, namespace)
        self.core_schema = adapter.core_schema
        validator = Validator(adapter)
        self._validate_json, self.has_async_validators = validator.validate_json, validator.is_async
        self._shape = Shape(reading_schema | {ARGUMENTS: arguments} if arguments else reading_schema)
        self._is_exact = ExactCheck(self._shape, self.schema).passes

    def parse(self, text: str, form: StrictForm | None = None) -> Any:
        """Return the one answer in `text`, or raise `ParseError`."""
        clean = unfenced(text) if form is None else form.unwrapped(unfenced(text))
        if len(text) <= MAX_LENGTH and self._is_exact(clean):
            try:
                return self._validate_json(clean)
            except ValidationError as error:
                raise invalid(error) from error
        return self._tolerant.answer(text, form).value

    def validate(self, text: str) -> Any:
        """Return the value of JSON that a program wrote, or raise `ParseError`. Nothing in it is mended."""
        try:
            return self._validate_json(text, by_name=True)
        except ValidationError as error:
            raise invalid(error) from error

    def takes_null(self, path: Path) -> bool:
        """Whether null is allowed at `path`, which is a place as pydantic's errors give it."""
        shape = self._shape
        for step in path:
            shape = shape.item(step) if isinstance(step, int) else shape.member(step)
        return shape.takes_null and not shape.is_any

    def data(self, text: str, form: StrictForm | None = None) -> Any:
        """Return the answer that `parse` finds, as JSON data."""
        return self._tolerant.answer(text, form).data

    def items(self, form: StrictForm | None = None) -> "Items":
        """Start to read a streamed reply item by item. The reader's type must be a plain list."""
        return self._tolerant.items(form)

    def partials(self, form: StrictForm | None = None) -> "Partials":
        """Start to read a streamed reply as growing JSON data."""
        return self._tolerant.partials(form)

    @cached_property
    def _tolerant(self) -> "TolerantReader":
        from tramai_structured.tolerant import TolerantReader  # slow to import, and a clean reply needs none

        return TolerantReader(self._shape, self.schema, self._validate_json)

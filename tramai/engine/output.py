"""How an operation's answer is asked for, and read."""

import contextlib
import re
from collections.abc import Mapping
from types import NoneType
from typing import Any, NamedTuple

from pydantic_core import from_json

from tramai.core.errors import ConfigurationError
from tramai.core.instructions import schema_instruction
from tramai.core.messages import OutputSchema
from tramai.core.plugins import StructuredOutput
from tramai.core.protocols.provider import SchemaMode
from tramai.service.definition import Operation
from tramai.service.inputs.quoted import has_quotes
from tramai_structured import ParseError
from tramai_structured.reader import Reader
from tramai_structured.strict import StrictForm, strict_form


class AnswerFormat(NamedTuple):
    """The schema as one kind of server gets it: natively (then there is a `form`), in the prompt, or both."""

    mode: SchemaMode | None = None
    form: StrictForm | None = None
    schema: OutputSchema | None = None
    instruction: str | None = None


PLAIN = AnswerFormat()


class Output:
    """`type` is the operation's return type, with any type that a call chooses filled in."""

    def __init__(self, operation: Operation, custom: StructuredOutput | None, type: Any) -> None:
        self.type = type
        self.quotes = False  # whether it has a Quoted
        self.has_async_validators = False
        self.custom = custom
        self._formats: dict[SchemaMode | None, AnswerFormat] = {}
        self.schema: Mapping[str, Any] | None = None
        if type is str or type is NoneType:
            if operation.returns.stream == "partials":
                raise ConfigurationError("Partial needs a structured type. For text, stream str.")
            return
        try:
            # A user's parser may take a type that ours cannot, and only streams need both.
            with contextlib.suppress(*([TypeError] if custom and not operation.returns.stream else [])):
                self.reader = Reader(type, operation.local_names or None)
                self.quotes = has_quotes(self.reader.core_schema)
                self.has_async_validators = self.reader.has_async_validators
            self.schema = self.reader.schema if custom is None else custom.schema(self.type)
        except TypeError as error:
            raise ConfigurationError(f"The return type cannot be used. {error}") from None

    def format(self, mode: SchemaMode | None) -> AnswerFormat:
        if self.schema is None:
            return PLAIN
        if (format := self._formats.get(mode)) is None:
            form = strict_form(dict(self.schema), mode.dialect) if mode else None
            schema = form.schema if form else self.schema
            name = re.sub(r"[^a-zA-Z0-9_-]", "_", str(self.schema.get("title") or "answer"))[:64]
            stated = form is None or mode is None or mode.in_prompt
            instruction = schema_instruction(schema) if stated else None
            format = self._formats[mode] = AnswerFormat(
                mode, form, OutputSchema(name, schema, native=form is not None), instruction
            )
        return format

    def read(self, text: str, format: AnswerFormat) -> Any:
        """The value in `text`. Raises a `ValueError` that tells the model what to correct."""
        if self.type is NoneType:
            return None
        if not text or text.isspace():
            raise ParseError("The reply was empty.")
        if self.schema is None:
            return text
        if self.custom is None:
            return self.reader.parse(text, format.form)
        return self.custom.parse(format.form.restore(text) if format.form else text, self.type)

    def validate(self, encoded: str) -> Any:
        """The value of JSON that the program made. Unlike a reply, it is not mended. Raises `ValueError`."""
        if self.schema is not None:
            return self.reader.validate(encoded) if self.custom is None else self.read(encoded, PLAIN)
        text = from_json(encoded)
        if self.type is str and not (isinstance(text, str) and text.strip()):
            raise ParseError("The answer must be text that is not empty.")
        return text if self.type is str else None

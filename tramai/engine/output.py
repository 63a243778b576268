"""How an operation's answer is asked for, and read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from tramai.core.errors import ConfigurationError
from tramai.core.messages import OutputSchema
from tramai.core.plugins import StructuredOutput
from tramai.core.protocols.provider import SchemaMode
from tramai.service.definition import Operation
from tramai_structured import ParseError
from tramai_structured.reader import Reader
from tramai_structured.strict import StrictForm, strict_form

_INSTRUCTION = "Answer with one JSON value and nothing else. It must be valid under this JSON Schema:\n"


@dataclass(frozen=True, slots=True)
class AnswerFormat:
    """The schema as one kind of server gets it: natively (then there is a `form`), in the prompt, or both."""

    mode: SchemaMode | None = None
    form: StrictForm | None = None
    schema: OutputSchema | None = None
    instruction: str | None = None


PLAIN = AnswerFormat()


class Output:
    def __init__(self, operation: Operation, custom: StructuredOutput | None) -> None:
        self.type = operation.returns.type
        self.custom = custom
        self._formats: dict[SchemaMode | None, AnswerFormat] = {}
        self.schema: Mapping[str, Any] | None = None
        if self.type is str or self.type is type(None):
            if operation.returns.stream == "partials":
                raise ConfigurationError("Partial needs a structured type. For text, stream str.")
            return
        try:
            if custom is None or operation.returns.stream:
                self.reader = Reader(self.type, operation.local_names or None)
            self.schema = self.reader.schema if custom is None else custom.schema(self.type)
        except TypeError as error:
            raise ConfigurationError(f"The return type cannot be used. {error}") from None

    def format(self, mode: SchemaMode | None) -> AnswerFormat:
        if self.schema is None:
            return PLAIN
        if mode not in self._formats:
            form = strict_form(dict(self.schema), mode.dialect) if mode else None
            schema = form.schema if form else self.schema
            name = re.sub(r"[^a-zA-Z0-9_-]", "_", str(self.schema.get("title") or "answer"))[:64]
            stated = form is None or mode is None or mode.in_prompt
            instruction = _INSTRUCTION + to_json(schema).decode() if stated else None
            self._formats[mode] = AnswerFormat(
                mode, form, OutputSchema(name, schema, native=form is not None), instruction
            )
        return self._formats[mode]

    def read(self, text: str, format: AnswerFormat) -> Any:
        """The value in `text`. Raises a `ValueError` that tells the model what to correct."""
        if self.type is type(None):
            return None
        if not text or text.isspace():
            raise ParseError("The reply was empty.")
        if self.schema is None:
            return text
        if self.custom is None:
            return self.reader.parse(text, format.form)
        return self.custom.parse(format.form.restore(text) if format.form else text, self.type)

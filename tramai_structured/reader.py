"""Everything that is worked out once for a type, and the choice of a reply's one answer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_json

from tramai_structured.adapter import adapt
from tramai_structured.candidates import Candidate, candidates
from tramai_structured.conform import conform
from tramai_structured.errors import ParseError, invalid, too_deep, too_long
from tramai_structured.exact import ExactCheck
from tramai_structured.items import Items
from tramai_structured.partials import Partials
from tramai_structured.shape import ARGUMENTS, Arguments, Shape
from tramai_structured.strict import StrictForm
from tramai_structured.validators import Validator
from tramai_structured.values import MAX_LENGTH, same, unfenced
from tramai_structured.wrappers import Wrappers

_ONLY_JSON = "Send one JSON value that follows the schema, and nothing else."


class _Answer(NamedTuple):
    data: Any
    value: Any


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
        self._wrappers = Wrappers(self._shape, self.schema)
        self._is_exact = ExactCheck(self._shape, self.schema).passes

    def parse(self, text: str, form: StrictForm | None = None) -> Any:
        """Return the one answer in `text`, or raise `ParseError`."""
        clean = unfenced(text) if form is None else form.unwrapped(unfenced(text))
        if len(text) <= MAX_LENGTH and self._is_exact(clean):
            try:
                return self._validate_json(clean)
            except ValidationError as error:
                raise invalid(error) from error
        return self._answer(text, form).value

    def validate(self, text: str) -> Any:
        """Return the value of JSON that a program wrote, or raise `ParseError`. Nothing in it is mended."""
        try:
            return self._validate_json(text, by_name=True)
        except ValidationError as error:
            raise invalid(error) from error

    def data(self, text: str, form: StrictForm | None = None) -> Any:
        """Return the answer that `parse` finds, as JSON data."""
        return self._answer(text, form).data

    def items(self, form: StrictForm | None = None) -> Items:
        """Start to read a streamed reply item by item. The reader's type must be a plain list."""
        return Items(self._shape, self._wrappers, form, lambda data, n: self._validate([data], form, n))

    def partials(self, form: StrictForm | None = None) -> Partials:
        """Start to read a streamed reply as growing JSON data."""
        return Partials(self._shape, self._wrappers, form)

    def _answer(self, text: str, form: StrictForm | None) -> _Answer:
        if len(text) > MAX_LENGTH:
            raise too_long()
        try:
            return self._choose(candidates(text, self._shape, self._wrappers), form)
        except RecursionError:
            raise too_deep() from None

    def _choose(self, found: list[Candidate], form: StrictForm | None) -> _Answer:
        answer: _Answer | None = None
        aside: ParseError | None = None  # the fault of something that may not have been meant as the answer
        for candidate in found:  # those in doubt come last
            if candidate.in_doubt and answer is None:
                break
            outcome, is_attempt = self._judge(candidate, form)
            if isinstance(outcome, ParseError):
                # A faulty attempt beside a valid one may be its correction, so neither is taken.
                if is_attempt and not candidate.is_template:
                    raise outcome
                aside = outcome
            elif answer is None:
                answer = outcome
            elif not same(answer.data, outcome.data) and not same(answer.value, outcome.value):
                raise ParseError(f"The reply holds two different answers. {_ONLY_JSON}")
        if answer is not None:
            return answer
        if aside is not None:
            raise aside
        allowed = f" Allowed: {to_json(self._shape.choices).decode()}." if self._shape.choices else ""
        raise ParseError(f"The reply holds no answer of the asked type. {_ONLY_JSON}{allowed}")

    def _judge(self, candidate: Candidate, form: StrictForm | None) -> tuple[_Answer | ParseError, bool]:
        """The candidate's answer or its fault, and whether it looks meant as the answer."""
        if self._wrappers.is_echo(candidate.value):
            return ParseError(f"The reply holds a schema, not an answer. {_ONLY_JSON}"), False
        readings = list(self._wrappers.readings(candidate.value, form.key if form else None))
        attempts = [data for data in readings if data is not None and self._wrappers.resembles(data)]
        if candidate.fault is not None:
            return ParseError(f"The JSON is not valid: {candidate.fault}. {_ONLY_JSON}"), bool(attempts)
        errors = []
        for data in attempts or readings:
            try:
                return self._validate(data, form), True
            except ParseError as error:
                errors.append(error)
        return errors[-1], bool(attempts)

    def _validate(self, data: Any, form: StrictForm | None, index: int = 0) -> _Answer:
        null_defaults = self._shape.arguments is not None or (form is not None and form.null_defaults)
        if index:
            data = [conform(data[0], self._shape.item(index), null_defaults, (index,))]
        else:
            data = conform(data, self._shape, null_defaults)
        try:
            text = to_json(data)
        except PydanticSerializationError as error:
            if "UnicodeEncodeError" not in str(error):
                raise too_deep() from None
            raise ParseError("The reply holds half of a Unicode character.") from None
        try:
            # As JSON, not as Python objects, so that a strict model takes its dates and tuples.
            return _Answer(data, self._validate_json(text))
        except ValidationError as error:
            raise invalid(error, index) from error

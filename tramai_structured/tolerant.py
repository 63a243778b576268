"""The choice of a reply's one answer, where the reply is not exactly the JSON that was asked for."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_json

from tramai_structured.candidates import Candidate, candidates
from tramai_structured.conform import conform
from tramai_structured.errors import ParseError, invalid, too_deep, too_long
from tramai_structured.items import Items
from tramai_structured.partials import Partials
from tramai_structured.shape import Schema, Shape
from tramai_structured.strict import StrictForm
from tramai_structured.values import MAX_LENGTH, same
from tramai_structured.wrappers import Wrappers

_ONLY_JSON = "Send one JSON value that follows the schema, and nothing else."


class _Answer(NamedTuple):
    data: Any
    value: Any


class TolerantReader:
    def __init__(self, shape: Shape, schema: Schema, validate_json: Callable[[bytes], Any]) -> None:
        self._shape, self._validate_json = shape, validate_json
        self._wrappers = Wrappers(shape, schema)

    def items(self, form: StrictForm | None) -> Items:
        return Items(self._shape, self._wrappers, form, lambda data, n: self._validate([data], form, n))

    def partials(self, form: StrictForm | None) -> Partials:
        return Partials(self._shape, self._wrappers, form)

    def answer(self, text: str, form: StrictForm | None) -> _Answer:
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

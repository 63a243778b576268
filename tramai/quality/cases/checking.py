"""Checks cases against a method's signature, before any call."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from tramai.core.cases import Case
from tramai.core.checks import suggest
from tramai.core.errors import ConfigurationError
from tramai.engine.service_method import ServiceMethod
from tramai.quality.cases.conforming import Conformer
from tramai.quality.cases.data import is_described, plain
from tramai.quality.cases.files import bad_rows
from tramai.quality.cases.tables import Row, folded
from tramai_structured.adapter import adapt
from tramai_structured.value_schema import value_schema

_EMPTY = inspect.Parameter.empty


@dataclass(frozen=True, slots=True)
class CheckedCase:
    """A case that fits a method."""

    given: Case
    place: str  # for a message: "line 7" or "cases[5]"
    arguments: Mapping[str, Any]  # as the parameters' types, without those that a partial gives
    expected: Any  # plain data of the return type (see `Conformer`), which may lack fields


def check_cases(
    method: ServiceMethod, cases: Iterable[Case], *, any_expected: bool = False
) -> list[CheckedCase]:
    """Raises one `ConfigurationError` that lists the bad cases.

    With `any_expected`, a label need not be of the return type, as the user's own function scores it.
    """
    if isinstance(cases, str | bytes | Mapping) or not isinstance(cases, Iterable):
        raise ConfigurationError("cases must be a list of Case. For a file, pass load_cases(path).")
    checker, checked, problems = _Checker(method, any_expected), [], []
    for position, case in enumerate(cases):
        if not isinstance(case, Case):
            problems.append(f'cases[{position}]: It must be a Case, as in Case({{"text": "..."}}, answer).')
            continue
        place = f"line {case.arguments.line}" if isinstance(case.arguments, Row) else f"cases[{position}]"
        try:
            checked.append(checker.check(case, place))
        except (ValueError, RecursionError) as error:
            problems.append(
                f"{place}: {'It is nested too deeply.' if type(error) is RecursionError else error}"
            )
    if problems:
        raise bad_rows(f"The list of cases for {method.name}", problems)
    if not checked:
        raise ConfigurationError(f"There are no cases for {method.name}.")
    return checked


def answer_reader(method: ServiceMethod) -> Conformer:
    answer_type, names = method.binding.output.type, method.operation.local_names or None
    try:
        return Conformer(value_schema(adapt(answer_type, names)[0]))
    except TypeError:  # only the user's own parser knows this type
        return Conformer({})


class _Checker:
    def __init__(self, method: ServiceMethod, any_expected: bool) -> None:
        operation, self._any_expected = method.operation, any_expected
        roles, names = operation.roles, operation.local_names or None
        if operation.returns.stream:
            raise ConfigurationError(f"{method.name} is a stream. Use a method that returns a whole answer.")
        self._private, self._given = roles.private, method.given
        for name in roles.private:
            if name not in method.given and method.parameters[name].default is _EMPTY:
                raise ConfigurationError(
                    f"{name!r} is Private, so no case holds it. "
                    f"Give it with functools.partial(method, {name}=...)."
                )
        self._unused = {roles.conversation, *roles.types.values(), *method.given}
        self._parameters = {
            name: Parameter(each, names)
            for name, each in method.parameters.items()
            if name not in self._unused and name not in roles.private
        }
        self._by_column = {folded(name): name for name in self._parameters}
        self._answer = answer_reader(method)

    def check(self, case: Case, place: str) -> CheckedCase:
        row = case.arguments if isinstance(case.arguments, Row) else None
        given = self._named(case.arguments)
        arguments, is_text = {}, row is not None and row.is_text
        for name, parameter in self._parameters.items():
            if name in given:
                arguments[name] = parameter.read(given[name], is_text)
            elif parameter.is_required:
                fix = "" if row is None else f" Name its column with columns={{{name!r}: ...}}."
                raise ValueError(f"It lacks the argument {name!r}.{fix}")
        expected = plain(case.expected)
        try:
            expected = self._answer.read(expected, "expected", is_text=is_text)
        except ValueError:
            if not self._any_expected or (row is not None and expected is None):
                raise
        return CheckedCase(case, place, arguments, expected)

    def _named(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        if isinstance(arguments, Row):  # a file may have columns of its own
            known = self._parameters
            return {k if k in known else self._by_column.get(folded(k), ""): v for k, v in arguments.items()}
        for name in arguments:
            if name in self._private:
                raise ValueError(f"{name!r} is Private. Give it with functools.partial(method, {name}=...).")
            if name not in self._parameters and name not in self._unused:
                raise ValueError(f"The method has no parameter {name!r}. {suggest(name, self._parameters)}")
        return arguments


class Parameter:
    """Reads a value as a parameter's type."""

    def __init__(self, parameter: inspect.Parameter, names: Mapping[str, Any] | None) -> None:
        self._name, self.is_required = parameter.name, parameter.default is _EMPTY
        self._is_text = parameter.annotation is str
        names = names or None
        try:
            adapter, _, schema = adapt(Any if parameter.annotation is _EMPTY else parameter.annotation, names)
        except TypeError:  # a call takes any value for it, so a case may too
            adapter, _, schema = adapt(Any, None)
        self._adapter, self._conformer = adapter, Conformer(schema)

    def read(self, value: Any, is_text: bool) -> Any:
        if self._is_text and isinstance(value, str):
            return value
        if any(map(is_described, value if isinstance(value, list) else [value])):
            raise ValueError(
                f"{self._name} is only the hash of an attachment, as a log or a saved evaluation keeps no "
                "more. Make the Case with the attachment itself."
            )
        try:
            if not is_text and value is not None:
                try:
                    return self._adapter.validate_python(value, by_name=True)
                except ValidationError:
                    pass  # it may still be right as JSON, as a date is for a strict model
            data = self._conformer.read(plain(value), self._name, is_text=is_text)
            return self._adapter.validate_json(to_json(data, fallback=repr), by_name=True)
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(f"{'.'.join(map(str, [self._name, *first['loc']]))}: {first['msg']}.") from None

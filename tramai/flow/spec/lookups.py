"""Paths, which look values up in plain data, and the values that are put together from them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from pydantic_core import to_json

from tramai.flow.context import StageContext
from tramai.flow.schedule.step_context import StepContext
from tramai.flow.spec.mistakes import Mistakes, shown, within
from tramai.flow.values import Json

MAX_BUILT = 4_000_000  # bytes in a value that is put together, or characters in a filled template

MISSING: Any = object()

_ROOTS = ("$", "$input", "$received", "$session", "$notes", "$visit")
_INDEX = re.compile(r"-?[0-9]{1,9}")
_BRACKETS = re.compile(r"\[(-?[0-9]{1,9})\]")


Sources = Mapping[str, Json]


def sources_of(value: Json, context: StageContext) -> Sources:
    """The step's own JSON, so that a path reaches no attribute of any object, and nothing is copied."""
    step = cast(StepContext, context)._step
    session = vars(context).get("session", step.session)  # with the stage's writes, if it made any
    return dict(
        zip(
            _ROOTS,
            (value, step.flow_input, step.received, dict(session), list(step.notes), step.visit),
            strict=True,
        )
    )


@dataclass(frozen=True, slots=True)
class Path:
    text: str
    root: str
    keys: tuple[str, ...]

    def find(self, sources: Sources) -> Json:
        return descend(sources[self.root], self.keys)

    def get(self, sources: Sources) -> Json:
        if (value := self.find(sources)) is MISSING:
            raise LookupError(f"There is nothing at the path {shown(self.text)}.")
        return value


def descend(value: Json, keys: tuple[str, ...]) -> Json:
    for key in keys:
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and _INDEX.fullmatch(key) and -len(value) <= int(key) < len(value):
            value = value[int(key)]
        else:
            return MISSING
    return value


def read_path(text: str, place: str, found: Mistakes) -> Path:
    first, *rest = _BRACKETS.sub(r".\1", f"${text}" if text.startswith("[") else text or "$").split(".")
    root, keys = (first, rest) if first.startswith("$") else ("$", [first, *rest])
    if root not in _ROOTS:
        found.unknown(place, "source", root, _ROOTS)
    elif any(not key or key != key.strip() or set(key) & set("[]{}()*") for key in keys):
        found.add(place, f'{shown(text)} is not a path. Join keys and positions with dots: "pages.0.title".')
    return Path(text, root, tuple(keys))


def read_value(given: Json, place: str, found: Mistakes) -> Callable[[Any, StageContext], Json]:
    """A path, `{"$value": constant}`, or a list or an object of these."""
    build = _builder(given, place, found)
    if isinstance(given, str):
        return lambda value, context: build(sources_of(value, context), lambda part: part)

    def bounded(value: Any, context: StageContext) -> Json:
        size = 0

        def weigh(part: Json) -> Json:
            nonlocal size
            if (size := size + len(to_json(part))) > MAX_BUILT:
                raise ValueError(f"{place} puts together more than {MAX_BUILT:,} bytes.")
            return part

        return build(sources_of(value, context), weigh)

    return bounded


def _builder(given: Json, place: str, found: Mistakes) -> Callable[[Sources, Callable[[Json], Json]], Json]:
    if isinstance(given, str):
        path = read_path(given, place, found)
        return lambda sources, weigh: weigh(path.get(sources))
    if isinstance(given, list):
        items = [_builder(item, within(place, n), found) for n, item in enumerate(given)]
        return lambda sources, weigh: [item(sources, weigh) for item in items]
    if isinstance(given, dict) and "$value" not in given:
        fields = {key: _builder(item, within(place, key), found) for key, item in given.items()}
        return lambda sources, weigh: {key: field(sources, weigh) for key, field in fields.items()}
    if isinstance(given, dict) and len(given) > 1:
        found.add(place, '"$value" takes no other key beside it.')
    constant = given["$value"] if isinstance(given, dict) else given
    return lambda _, weigh: weigh(constant)

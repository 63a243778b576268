"""Collects a definition's mistakes, each with its place, and checks the keys of its objects."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from tramai.core.checks import mistakes, suggest
from tramai.core.errors import ConfigurationError
from tramai.flow.values import Json

MAX_MISTAKES = 100

Rule = tuple[str, Callable[[Json], object]]  # what a key takes, in words and as a test

ANYTHING: Rule = ("anything", lambda _: True)
TEXT: Rule = ("a string", lambda value: isinstance(value, str))
FLAG: Rule = ("true or false", lambda value: isinstance(value, bool))
OBJECT: Rule = ("an object", lambda value: isinstance(value, dict))
LIST: Rule = ("a list", lambda value: isinstance(value, list))
NAMES: Rule = ("a list of names", lambda v: isinstance(v, list) and all(isinstance(n, str) for n in v))


class TooManyMistakes(ConfigurationError):
    pass


def whole(least: int, most: int) -> Rule:
    return f"a whole number from {least} to {most:,}", lambda v: type(v) is int and least <= v <= most


def shown(value: Json) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:80]}…"


def within(place: str, key: str | int) -> str:
    if isinstance(key, str) and key.lstrip("$").isidentifier() and len(key) <= 100:
        return f"{place}.{key}" if place else key
    return f"{place}[{shown(key)}]"


class Mistakes:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(self, place: str, problem: str) -> None:
        if len(self.lines) == MAX_MISTAKES:
            raise TooManyMistakes(f"{self.error()}\nThere are more: checking stops at {MAX_MISTAKES}.")
        self.lines.append(f"{place}: {problem}" if place else problem)

    def error(self) -> ConfigurationError:
        return mistakes("The flow definition", self.lines)

    def unknown(self, place: str, what: str, name: str, known: Any) -> None:
        self.add(place, f"There is no {what} {shown(name)}. {suggest(name[:100], known)}")

    def fields(
        self, place: str, given: Json, rules: Mapping[str, Rule], required: tuple[str, ...] = ()
    ) -> dict[str, Any]:
        """The keys of `given` that are right. The rest are left out, so that checking can go on."""
        if not isinstance(given, dict):
            self.add(place, f"This must be an object, not {shown(given)}.")
            return {}
        right = {}
        for key, value in given.items():
            if key not in rules:
                self.unknown(within(place, key), "key", key, rules)
            elif rules[key][1](value):
                right[key] = value
            elif type(value) is float and value.is_integer() and rules[key][1](int(value)):
                right[key] = int(value)  # some databases keep every number as a float
            else:
                self.add(within(place, key), f"This must be {rules[key][0]}, not {shown(value)}.")
        for key in required:
            if key not in given:
                self.add(within(place, key), "This is missing. Add it.")
        return right

"""Lets a class with slots gain fields, and still load what an earlier release pickled."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any


def set_state(self: Any, state: Sequence[Any]) -> None:
    """A `__setstate__`. The state lists values by position, so new fields go last, with plain defaults."""
    for position, each in enumerate(fields(self)):
        object.__setattr__(self, each.name, state[position] if position < len(state) else each.default)

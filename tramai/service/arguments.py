"""Arguments as the model sees them."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from pydantic_core import from_json

from tramai.core.errors import ConfigurationError
from tramai.core.messages import Attachment
from tramai.core.model_text import ATTACHED, as_json, attachments_within, in_order

_SHOWN: ContextVar[list[Attachment] | None] = ContextVar("tramai_shown_attachments", default=None)


def as_text(value: Any) -> str:
    """Text stays as it is, and so does whatever JSON spells as a string. The rest becomes JSON."""
    if type(value) is str:
        return value
    encoded = as_json_text(value)
    if attachments_in(value):
        return ATTACHED
    return str(from_json(encoded)) if encoded.startswith('"') else encoded


def as_json_text(value: Any, indent: int | None = None) -> str:
    if (shown := _SHOWN.get()) is not None:
        shown += attachments_within(value)
    try:
        return as_json(value, indent)
    except ValueError as error:
        raise ConfigurationError(
            f"A value of type {type(value).__name__} cannot be sent to a model ({error}). Pass text, "
            "a pydantic model, a dataclass or a collection of them, or a file as an Image or a Document."
        ) from None


def attachments_in(value: Any) -> tuple[Attachment, ...]:
    """The attachments of an argument that is one, or a list of them."""
    if isinstance(value, Attachment):
        return (value,)
    if isinstance(value, list | tuple) and value and all(isinstance(each, Attachment) for each in value):
        return tuple(value)
    return ()


def attachments_shown(render: Callable[[], object]) -> list[Attachment]:
    """The attachments within the values that a template prints."""
    shown: list[Attachment] = []
    token = _SHOWN.set(shown)
    try:
        render()
    finally:
        _SHOWN.reset(token)
    return shown


class _OrderedSet(frozenset[Any]):
    def __iter__(self) -> Iterator[Any]:
        return iter(in_order(list(super().__iter__())))


def ordered(value: Any) -> Any:
    """A set as one that a template's loop or filter reads in the same order in every process."""
    return _OrderedSet(value) if type(value) in (set, frozenset) else value

"""Annotations that give a parameter a special part in a call."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias, TypeVar, get_args

from tramai.core.messages import Message

T = TypeVar("T")

_PRIVATE = "tramai.Private"
_HISTORY = "tramai.History"

Private: TypeAlias = Annotated[T, _PRIVATE]
"""Marks a parameter that is never sent, stored or logged, such as `user: Private[User]`.

It fills a tool's `Private` parameter of the same name, and a validator's parameter of that name.
"""

History: TypeAlias = Annotated[Sequence[Message], _HISTORY]
"""Marks the parameter with the earlier messages of a conversation that the caller keeps."""


def is_private(annotation: Any) -> bool:
    """True for `Private[T]`, also in a union with `None`."""
    return has_mark(annotation, _PRIVATE)


def is_history(annotation: Any) -> bool:
    """True for `History`, also in a union with `None`."""
    return has_mark(annotation, _HISTORY)


def has_mark(annotation: Any, mark: str) -> bool:
    members = get_args(annotation)
    candidates = (annotation, *members) if type(None) in members else (annotation,)
    return any(found is mark for each in candidates for found in getattr(each, "__metadata__", ()))

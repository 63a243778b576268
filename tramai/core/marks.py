"""Annotations that give a parameter a special part in a call."""

from collections.abc import Sequence
from dataclasses import is_dataclass
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from typing_extensions import is_typeddict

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


def holds_private(annotation: Any, seen: set[type] | None = None) -> bool:
    """Whether a `Private` is anywhere in a type, also in the fields of a model, dataclass or TypedDict."""
    seen = set() if seen is None else seen
    parts, kind = list(get_args(annotation)), get_origin(annotation) or annotation
    if isinstance(kind, type) and kind not in seen:
        seen.add(kind)
        parts += _field_types(kind)
    return is_private(annotation) or any(holds_private(each, seen) for each in parts)


def _field_types(kind: type) -> list[Any]:
    if issubclass(kind, BaseModel):
        return [each.rebuild_annotation() for each in kind.model_fields.values()]
    if not (is_dataclass(kind) or is_typeddict(kind)):
        return []
    try:
        return list(get_type_hints(kind, include_extras=True).values())
    except (NameError, AttributeError, TypeError, SyntaxError):  # such a type may still be a fine argument
        return list(kind.__annotations__.values())

"""Annotations that give a parameter a special part in a call."""

import traceback
from collections.abc import Sequence
from dataclasses import is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, NewType, TypeAlias, TypeVar, Union, get_args, get_origin, get_type_hints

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
    """True for `Private[T]`, also under another name or in a union with `None`."""
    return _has_mark(annotation, _PRIVATE)


def is_history(annotation: Any) -> bool:
    """True for `History`, also under another name or in a union with `None`."""
    return _has_mark(annotation, _HISTORY)


def holds_private(annotation: Any) -> bool:
    """Whether a `Private` is anywhere in a type, also in the fields of a model, dataclass or TypedDict."""
    return _holds_private(annotation, set())


def holds_history(annotation: Any) -> bool:
    """Whether a `History` is among a type's arguments. As a model's field it is plain data."""
    return is_history(annotation) or any(map(holds_history, get_args(annotation)))


def _has_mark(annotation: Any, mark: str, within: tuple[Any, ...] = ()) -> bool:
    """`within` has the aliases that led here, since one may refer to itself."""
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return any(each is mark for each in members[1:]) or _has_mark(members[0], mark, within)
    if origin in (Union, UnionType):
        return NoneType in members and any(_has_mark(each, mark, within) for each in members)
    alias = origin or annotation
    if (named := _named_type(alias)) is None or alias in within:
        return False
    return _has_mark(named, mark, (*within, alias))


def _holds_private(annotation: Any, seen: set[Any]) -> bool:
    parts, kind = list(get_args(annotation)), get_origin(annotation) or annotation
    named = _named_type(kind)
    if (named is not None or isinstance(kind, type)) and kind not in seen:
        seen.add(kind)
        parts += _field_types(kind) if named is None else [named]
    return is_private(annotation) or any(_holds_private(each, seen) for each in parts)


def _named_type(annotation: Any) -> Any:
    """What a `NewType` or the alias of a `type` statement stands for, and else `None`."""
    if isinstance(annotation, NewType):
        return annotation.__supertype__
    try:  # by name, since `typing` and `typing_extensions` may each have such a class
        return annotation.__value__ if type(annotation).__name__ == "TypeAliasType" else None
    except NameError as error:
        # It names a type that only a type checker imports. Its code still shows whether it says `Private`.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        return Annotated[Any, _PRIVATE] if "Private" in frame.f_code.co_names else None


def _field_types(kind: type) -> list[Any]:
    if issubclass(kind, BaseModel):
        return [each.rebuild_annotation() for each in kind.model_fields.values()]
    if not (is_dataclass(kind) or is_typeddict(kind)):
        return []
    try:
        return list(get_type_hints(kind, include_extras=True).values())
    except (NameError, AttributeError, TypeError, SyntaxError):  # such a type may still be a fine argument
        return list(kind.__annotations__.values())

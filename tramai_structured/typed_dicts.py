"""Let pydantic read `typing.TypedDict` on Python 3.11, where it takes only the backport."""

import dataclasses
import types
import typing
from collections.abc import Mapping
from typing import Any

import typing_extensions
from pydantic import BaseModel


def admit_typed_dicts(tp: Any, namespace: Mapping[str, Any], seen: set[int]) -> None:
    """Give each `typing.TypedDict` within `tp` a schema hook that points pydantic to a backported twin."""
    for argument in typing.get_args(tp):
        admit_typed_dicts(argument, namespace, seen)
    cls = typing.get_origin(tp) or tp
    if not isinstance(cls, type) or id(cls) in seen:
        return
    seen.add(id(cls))
    if typing.is_typeddict(cls) and not hasattr(cls, "__get_pydantic_core_schema__"):
        _add_hook(cls)
    if typing_extensions.is_typeddict(cls) or dataclasses.is_dataclass(cls) or issubclass(cls, tuple):
        try:
            hints = typing.get_type_hints(cls, localns={**namespace, cls.__name__: cls})
        except NameError:
            return  # pydantic reports it
        for hint in hints.values():
            admit_typed_dicts(hint, namespace, seen)
    elif issubclass(cls, BaseModel) and not cls.__pydantic_complete__:
        for field in cls.model_fields.values():
            admit_typed_dicts(field.annotation, namespace, seen)


def _add_hook(cls: Any) -> None:
    parameters = getattr(cls, "__parameters__", ())
    generic: Any = typing.Generic
    bases = (typing_extensions.TypedDict, *([generic[parameters]] if parameters else []))
    kept = ("__annotations__", "__module__", "__doc__")
    twin: Any = types.new_class(
        cls.__name__, bases, {}, lambda body: body.update({k: getattr(cls, k) for k in kept})
    )
    for name in ("__required_keys__", "__optional_keys__", "__pydantic_config__"):
        if hasattr(cls, name):
            setattr(twin, name, getattr(cls, name))

    def core_schema(source: Any, handler: Any) -> Any:
        arguments = typing.get_args(source)
        return handler(twin[arguments] if arguments else twin)

    cls.__get_pydantic_core_schema__ = staticmethod(core_schema)

"""How a call is known again, in another attempt and another process."""

import json
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from hashlib import sha256
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from tramai.service.definition import Operation


def call_digest(operation: Operation, arguments: Mapping[str, Any]) -> str:
    """Of its service, its method and its arguments. A digest, as no interceptor has seen those."""
    roles = operation.roles
    names = [name for name in list(operation.signature.parameters)[1:] if name not in roles.private]
    given = {
        name: _type_name(arguments[name]) if name in roles.types.values() else arguments[name]
        for name in names
    }
    return sha256(_text([operation.service, operation.name, given]).encode()).hexdigest()[:24]


def _type_name(hint: Any) -> str:
    """Without its module, which is `__main__` in one process and has a name in another."""
    arguments = ",".join(map(_type_name, getattr(hint, "__args__", ())))
    return f"{getattr(hint, '__name__', hint if isinstance(hint, str | int) else '')}[{arguments}]"


def _text(value: Any) -> str:
    return json.dumps(_plain(value))


def _plain(value: Any) -> Any:
    """JSON data that does not depend on the order of a set or a dictionary."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, bytes):
        return sha256(value).hexdigest()
    if isinstance(value, BaseModel):
        return _plain(value.model_dump(warnings=False))
    if is_dataclass(value):
        return _plain({each.name: getattr(value, each.name) for each in fields(value)})
    if isinstance(value, Mapping):
        return dict(
            sorted(((_text(key), _plain(each)) for key, each in value.items()), key=lambda pair: pair[0])
        )
    if isinstance(value, Set):
        return sorted(map(_text, value))
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    # A template may read the attributes of any object.
    return to_jsonable_python(value, fallback=lambda each: _plain(_attributes(each)))


def _attributes(value: Any) -> Any:
    public = {name: each for name, each in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
    plain = {name: each for name, each in public.items() if isinstance(each, str | int | float | None)}
    return [type(value).__name__, plain]

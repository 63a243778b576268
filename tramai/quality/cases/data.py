"""Values of any type as plain data, so that they can be compared and stored."""

import dataclasses
import hashlib
import json
import unicodedata
from collections.abc import Iterator, Mapping, Set
from enum import Enum
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from tramai.core.messages import Attachment


def plain(value: Any) -> Any:
    """Models become dictionaries by field name, and enums their values. Dates and decimals stay."""
    if isinstance(value, Enum):
        return plain(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, RootModel):
        return plain(value.root)
    if isinstance(value, Attachment):
        return described(value)
    if isinstance(value, BaseModel):
        return {name: plain(each) for name, each in value}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {_key(key): plain(each) for key, each in value.items()}
    if isinstance(value, Set):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, Iterator):  # such as an open file: to read it would take its items from its owner
        return repr(value)
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


def _key(key: Any) -> str:
    return key if type(key) is str else str(as_json(key))


def described(file: Attachment) -> dict[str, str | None]:
    """What is kept of an attachment. A URL is hashed as the bytes are, since it may hold a signature."""
    digest = hashlib.sha256(file.data or (file.url or "").encode()).hexdigest()
    return {"name": file.name, "media_type": file.media_type, "sha256": digest}


def is_described(value: Any) -> bool:
    """Whether `described` made it."""
    return isinstance(value, dict) and value.keys() == {"name", "media_type", "sha256"}


def as_json(value: Any) -> Any:
    """Data that `json.dumps` takes."""
    if value is None or type(value) in (str, int, bool):
        return value
    return to_jsonable_python(
        plain(value),
        by_alias=False,
        round_trip=True,
        bytes_mode="base64",
        inf_nan_mode="strings",
        fallback=repr,
    )


def encoded_answer(value: Any) -> bytes:
    """JSON. A model's is several times faster than `as_json`, as an answer has no attachment to look for."""
    if type(value) is str or (isinstance(value, BaseModel) and not _has_iterable(type(value))):
        try:
            return to_json(value, by_alias=False, round_trip=True, inf_nan_mode="strings", fallback=repr)
        except PydanticSerializationError:  # half of a Unicode character, or bytes that are no text
            pass
    return json.dumps(as_json(value)).encode()


@lru_cache(256)
def _has_iterable(model: type[BaseModel]) -> bool:
    """An `Iterable` field can be read only once, and pydantic would read it to write it."""
    return "'type': 'generator'" in repr(model.__pydantic_core_schema__)


def canonical(value: Any) -> str:
    """Text that is the same for equal values."""
    return json.dumps(as_json(value), sort_keys=True, ensure_ascii=False)


def normal(text: str) -> str:
    """Text as it is compared: apart from case and white space."""
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())

"""Images and documents that go to the model beside the prompt."""

import base64
import mimetypes
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tramai.core.errors import ConfigurationError
from tramai.core.messages import Attachment

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler
    from pydantic_core import CoreSchema

_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"%PDF-": "application/pdf",
}


class InvalidFileError(ConfigurationError, ValueError):
    """Also a `ValueError`, so that pydantic reports it, or tries the next member of `Image | Document`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _File(Attachment):
    """An attachment that checks itself, with the ways to make one."""

    _accepted: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if self.url is not None and self.data is None:
            if not self.url.lower().startswith(("http://", "https://")):
                raise InvalidFileError(
                    f"The URL of this {kind} must start with http:// or https://. "
                    f"For a file, use {kind}.from_path()."
                )
        elif not self.data or not isinstance(self.data, bytes) or self.url is not None:
            raise InvalidFileError(f"This {kind} needs either bytes that are not empty, or a URL.")
        elif not (self.media_type or "").startswith(self._accepted):
            raise InvalidFileError(
                f"{self.name or 'The data'} is {self.media_type or 'of an unknown type'}, and {kind} takes "
                f"{', '.join(self._accepted)}. Convert it, or pass media_type= if it is one of these."
            )

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        """In JSON, `data` is text if it is UTF-8, and else `{"base64": text}`.

        A URL does not show which kind of file it is, so it has a `kind` beside it.
        """
        from pydantic_core import core_schema

        schema = handler(source)
        described: Any = handler.resolve_ref_schema(schema)
        if "serialization" in described:  # a second field of this type shares the first one's schema
            return schema
        [data] = [field["schema"] for field in described["schema"]["fields"] if field["name"] == "data"]
        data["schema"] = core_schema.no_info_before_validator_function(
            _from_json,
            core_schema.nullable_schema(core_schema.bytes_schema()),
            serialization=core_schema.plain_serializer_function_ser_schema(
                _to_json, when_used="json-unless-none"
            ),
        )
        described["schema"] = core_schema.no_info_before_validator_function(cls._own, described["schema"])
        described["serialization"] = core_schema.wrap_serializer_function_ser_schema(
            _with_kind, when_used="json"
        )
        return schema

    @classmethod
    def _own(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "kind" not in fields:
            return fields
        if fields["kind"] != cls.__name__.lower():
            raise ValueError(f"This file's kind is not {cls.__name__}.")
        return {name: value for name, value in fields.items() if name != "kind"}

    @classmethod
    def from_bytes(cls, data: bytes, *, media_type: str | None = None, name: str | None = None) -> Self:
        """Attach bytes.

        Args:
            data: The file's content.
            media_type: Such as "image/png". By default it is read from the first bytes, or else from `name`.
            name: What the model is told that the file is called.

        Raises:
            ConfigurationError: `data` is empty, or of a type that this class does not take.
        """
        return cls(data=data, media_type=media_type or _sniff(data) or _by_name(name), name=name)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], *, media_type: str | None = None) -> Self:
        """Attach a file, which is read now.

        Args:
            path: Where it is.
            media_type: Such as "image/png". By default the first bytes tell it, or else the name.

        Raises:
            ConfigurationError: The file is empty, or of a type that this class does not take.
            OSError: It cannot be read.
        """
        return cls.from_bytes(Path(path).read_bytes(), media_type=media_type, name=Path(path).name)

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Attach a file that the vendor fetches. tramai never fetches it.

        Args:
            url: Its HTTP or HTTPS address.

        Raises:
            ConfigurationError: `url` has another scheme.
        """
        return cls(url=url)


class Image(_File):
    """A PNG, JPEG, GIF or WebP image, to pass as an argument or to return from a tool.

    Make one with `from_path`, `from_bytes` or `from_url`. It holds `data` with its `media_type` and `name`,
    or else a `url`.
    """

    __slots__ = ()
    _accepted = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Document(_File):
    """A PDF or a UTF-8 text file, to pass as an argument or to return from a tool.

    Make one with `from_path`, `from_bytes` or `from_url`. It holds `data` with its `media_type` and `name`,
    or else a `url`.
    """

    __slots__ = ()
    _accepted = ("application/pdf", "application/json", "text/")


def _with_kind(file: _File, write: Callable[[Any], Any]) -> Any:
    fields = write(file)
    return fields if file.url is None else fields | {"kind": type(file).__name__.lower()}


def _to_json(data: bytes) -> str | dict[str, str]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def _from_json(data: Any) -> Any:
    return base64.b64decode(str(data["base64"])) if isinstance(data, dict) and "base64" in data else data


def _sniff(data: bytes) -> str | None:
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for start, kind in _SIGNATURES.items() if data[: len(start)] == start), None)


def _by_name(name: str | None) -> str | None:
    return mimetypes.guess_type(name)[0] if name else None

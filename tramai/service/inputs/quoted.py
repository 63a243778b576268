"""`Quoted`: text in an answer that must come from the call's own input."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import AfterValidator, Field
from pydantic_core import from_json, to_jsonable_python

from tramai.core.messages import Attachment
from tramai.core.model_text import as_json, attachments_within
from tramai.service.arguments import attachments_in

T = TypeVar("T")

# Set only while a reply is read, so that a program can make and load such values freely.
_SOURCES: ContextVar["Sources | None"] = ContextVar("tramai_quotable", default=None)


class Sources:
    """The texts that an answer may quote."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts: set[str] = set()
        self.add(texts)

    def add(self, texts: Iterable[str]) -> None:
        self._texts.update(map(_folded, texts))

    def has(self, quote: str) -> bool:
        folded = _folded(quote)
        return bool(folded) and any(folded in text for text in self._texts)

    def checking(self, read: Callable[..., T], /, *args: Any) -> T:
        """Call `read`, with each `Quoted` that it validates checked against these texts."""
        token = _SOURCES.set(self)
        try:
            return read(*args)
        finally:
            _SOURCES.reset(token)


class NotAQuote(ValueError):
    pass


def _occurs(quote: str) -> str:
    if (sources := _SOURCES.get()) is not None and not sources.has(quote):
        raise NotAQuote("this is not a quote from the input. Copy a passage of it word for word")
    return quote


Quoted: TypeAlias = Annotated[
    str, Field(description="A passage of the input, copied word for word."), AfterValidator(_occurs)
]
"""A `str` in a return type that must occur in one of the call's text arguments or text documents.

Case and white space may differ. An answer with any other text there is sent back for repair.
"""


def has_quotes(core_schema: object) -> bool:
    """Whether a type has a `Quoted` at any depth, by the schema that pydantic validates it with."""
    if isinstance(core_schema, dict):
        return any(map(has_quotes, core_schema.values()))
    if isinstance(core_schema, list | tuple):
        return any(map(has_quotes, core_schema))
    return core_schema is _occurs


def texts_in(value: Any, *, with_documents: bool = True) -> Iterator[str]:
    """The text of an argument: itself, that of its text documents, or the strings inside it."""
    if isinstance(value, str):
        yield value
    elif files := attachments_in(value):
        yield from texts_of(files if with_documents else ())
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_in(each, with_documents=with_documents)
    elif files := tuple(attachments_within(value)):
        yield from texts_of(files if with_documents else ())
        yield from texts_in(from_json(as_json(value)))
    elif isinstance(data := to_jsonable_python(value, fallback=lambda _: None), str | list | dict):
        yield from texts_in(data)


def texts_of(files: Iterable[Attachment]) -> Iterator[str]:
    for each in files:
        if each.data and (each.media_type or "").startswith(("text/", "application/json")):
            yield each.data.decode(errors="replace")


def _folded(text: str) -> str:
    return "".join(text.casefold().split())

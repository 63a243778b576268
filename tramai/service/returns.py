"""What a method's return annotation asks for."""

from collections import abc
from typing import Any, Literal, NamedTuple, get_args, get_origin

from tramai.core.call_events import CallEvent, CallFinished
from tramai.core.embeddings import is_embedding
from tramai.core.errors import ConfigurationError
from tramai.core.results import Partial, Result, StreamChunk

StreamKind = Literal["text", "chunks", "items", "partials", "events"]

_BLOCKING_STREAMS = (abc.Iterator, abc.Generator)


class Returns(NamedTuple):
    """`type` is that of the whole reply: a stream of items has a list of them."""

    type: Any
    blocking: bool
    with_report: bool = False
    stream: StreamKind | None = None
    embeds: Literal["one", "many"] | None = None


def read_returns(annotation: Any, *, is_async: bool) -> Returns:
    origin = get_origin(annotation) or annotation
    if not _is_stream(origin):
        whole = _whole(_inner(annotation) if origin is Result else annotation)
        return Returns(whole, not is_async, with_report=origin is Result, embeds=_embeds(whole))
    if _holds_embedding(annotation):
        raise ConfigurationError("Embeddings cannot be streamed. Return list[Embedding].")
    if is_async:
        raise ConfigurationError("A stream is declared with plain `def`. Remove `async`, and any `yield`.")
    piece, blocking = _inner(annotation), origin in _BLOCKING_STREAMS
    if piece is str or piece == StreamChunk:
        return Returns(str, blocking, stream="text" if piece is str else "chunks")
    if (finished := _finished(piece)) is not None:
        if set(map(_kind, get_args(piece))) != set(map(_kind, get_args(CallEvent))):
            raise ConfigurationError("A stream of events yields every kind. Declare it as CallEvent[T].")
        return Returns(_whole(_inner(finished)), blocking, stream="events")
    if _kind(piece) is Partial:
        return Returns(_whole(_inner(piece)), blocking, stream="partials")
    return Returns(list[_whole(piece)], blocking, stream="items")  # type: ignore[misc]


def _embeds(annotation: Any) -> Literal["one", "many"] | None:
    if is_embedding(annotation):
        return "one"
    if get_origin(annotation) in (list, abc.Sequence) and any(map(is_embedding, get_args(annotation))):
        return "many"
    if _holds_embedding(annotation):  # a language model would make the numbers up
        raise ConfigurationError("An Embedding can only be returned as Embedding or list[Embedding].")
    return None


def _holds_embedding(annotation: Any) -> bool:
    return is_embedding(annotation) or any(map(_holds_embedding, get_args(annotation)))


def _kind(annotation: Any) -> Any:
    return get_origin(annotation) or annotation


def _finished(annotation: Any) -> Any:
    """The `CallFinished[T]` in a union such as `CallEvent[T]`, or `None`."""
    return next((each for each in (annotation, *get_args(annotation)) if _kind(each) is CallFinished), None)


def _is_stream(origin: Any) -> bool:
    return origin in _BLOCKING_STREAMS or (isinstance(origin, type) and issubclass(origin, abc.AsyncIterable))


def _inner(annotation: Any) -> Any:
    if not get_args(annotation):
        name = annotation.__name__
        raise ConfigurationError(f"The return type {name} must say what it holds, as in {name}[str].")
    inner = get_args(annotation)[0]
    return type(None) if inner is None else inner


def _whole(annotation: Any) -> Any:
    origin = get_origin(annotation) or annotation
    is_piece = annotation == StreamChunk or _finished(annotation) is not None
    if origin in (Result, Partial, abc.Iterable) or _is_stream(origin) or is_piece:
        raise ConfigurationError(
            f"{annotation} cannot be returned in this place. Use T, Result[T], or an AsyncIterator or "
            "Iterator of str, StreamChunk, an item type, Partial[T] or CallEvent[T]. "
            "A stream has its own .report."
        )
    return annotation

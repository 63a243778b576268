"""What a wire format is, and what the readers of all formats share."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from pydantic_core import to_json

from tramai.core.messages import Citation, ModelRequest, ModelResponse, ToolCall
from tramai.core.usage import NO_BILL, Bill, Usage, billed
from tramai.providers.catalog import Vendor
from tramai.providers.http.sse import EventParser

Json = dict[str, Any]

_ABSURD_COUNT = 1e15
_STANDARD_TIERS = frozenset({
    "default", "auto", "standard", "on_demand", "global", "not_available", "unspecified",
    "traffic_type_unspecified",
})  # fmt: skip
_OTHER_NAMES_OF_CACHED = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")
_CITATION_PARTS = (
    ("url", "uri", "source"),
    ("title", "document_title", "filename"),
    ("cited_text", "content", "snippet"),
)


class Framing(Protocol):
    """Cuts the bytes of one stream into events."""

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that `chunk` completes."""

    def finish(self) -> list[bytes]:
        """Those that the end of the bytes completes."""


class Assembler(Protocol):
    """Builds a response from the events of one stream."""

    ended: bool
    thoughts: list[str]  # pieces of reasoning or progress text, which the caller takes out

    @property
    def has_output(self) -> bool:
        """Whether the model has written anything: text, reasoning or part of a tool call."""

    def feed(self, data: bytes) -> str:
        """Take one event, and return the text that it adds to the answer."""

    def result(self) -> ModelResponse: ...

    def usage(self) -> Usage | None:
        """What the server has reported so far."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Format:
    """A wire format: where a request goes, what it holds, and how the reply is framed and read."""

    name: str
    path: Callable[[ModelRequest, bool], str]  # after the base URL; the flag is true for a stream
    write: Callable[[ModelRequest, Vendor], Json]
    read: Callable[[Any], ModelResponse]
    assembler: Callable[[], Assembler]
    framing: Callable[[], Framing] = EventParser
    headers: Mapping[str, str] = field(default_factory=dict)
    stream_fields: Mapping[str, Any] = field(default_factory=lambda: {"stream": True})


def count(source: Any, name: str) -> int:
    """A token count, or 0 where it is missing or junk: a bad count should not cost the answer."""
    value = source.get(name) if isinstance(source, dict) else None
    return int(value) if isinstance(value, (int, float)) and 0 <= value < _ABSURD_COUNT else 0


def words(value: Any) -> str | None:
    """Text that the answer can do without, or `None` where it is missing or junk."""
    return value if value and isinstance(value, str) else None


def objects(value: Any) -> list[Json]:
    """Likewise for a list of objects."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def citations(sources: Iterable[Json]) -> tuple[Citation, ...]:
    """One for each different source, under whichever names its vendor gives the parts."""
    found = (Citation(*(_first(source, names) for names in _CITATION_PARTS)) for source in sources)
    return tuple(dict.fromkeys(each for each in found if each.url or each.title or each.text))


def _first(source: Json, names: Iterable[str]) -> str | None:
    return next(filter(None, (words(source.get(name)) for name in names)), None)


def tier(*names: Any) -> str | None:
    """The first of the names that means a price other than the standard one."""
    for name in names:
        if name and isinstance(name, str) and name.lower() not in _STANDARD_TIERS:
            return name
    return None


def openai_usage(usage: Any, input_name: str, output_name: str, bill: Bill = NO_BILL) -> Usage | None:
    if not isinstance(usage, dict) or (usage.get(input_name) is None and usage.get(output_name) is None):
        return None
    read, details = count(usage, input_name), usage.get(f"{input_name}_details")
    if isinstance(usage.get("cost"), int | float):
        bill = _with_cost(bill, usage)
    cached = count(details, "cached_tokens")
    for name in _OTHER_NAMES_OF_CACHED:
        if not cached and name in usage:
            cached = count(usage, name)
    counts = Usage(
        read,
        # Gemini counts thinking in the total alone.
        max(count(usage, output_name), count(usage, "total_tokens") - read),
        cache_read_tokens=cached,
        cache_write_tokens=count(details, "cache_write_tokens"),
        reasoning_tokens=count(usage.get(f"{output_name}_details"), "reasoning_tokens"),
    )
    return billed(counts, bill)


def _with_cost(bill: Bill, usage: Json) -> Bill:
    """OpenRouter says what it billed. With the user's own key, the vendor behind it bills the rest."""
    details = usage.get("cost_details")
    upstream = details.get("upstream_inference_cost") if isinstance(details, dict) else None
    parts = [usage["cost"], upstream] if usage.get("is_byok") else [usage["cost"]]
    known = [part for part in parts if isinstance(part, int | float) and 0 <= part < _ABSURD_COUNT]
    return replace(
        bill,
        total=math.fsum(known),
        total_is_whole=len(known) == len(parts),
        total_is_openrouters=bool(usage.keys() & {"is_byok", "cost_details"}),
    )


def tool_calls(found: Iterable[tuple[Any, Any, Any]]) -> tuple[ToolCall, ...]:
    """Calls from (id, name, arguments), each with an id of its own and its arguments as JSON text."""
    calls: dict[str, ToolCall] = {}
    for id, name, arguments in found:
        if not name or not isinstance(name, str):
            raise ValueError("a tool call has no name")
        if not id or not isinstance(id, str) or id in calls:
            id = f"call_{os.urandom(12).hex()}"
        text = arguments if isinstance(arguments, str) else to_json(arguments).decode()
        calls[id] = ToolCall(id, name, "{}" if text.strip() in ("", "null") else text)
    return tuple(calls.values())


def as_list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError("not a list")
    return value

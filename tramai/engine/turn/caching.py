"""The cache step: a stored reply, else one request for all who want the same."""

import hashlib
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Final, Literal

from pydantic import TypeAdapter
from pydantic_core import to_json

from tramai.core.messages import Citation, Message
from tramai.core.protocols.provider import SchemaMode
from tramai.engine.call import Call
from tramai.engine.routes.route import cache_names
from tramai.engine.send.limits import Wait
from tramai.engine.turn.answer import read_answer
from tramai.engine.turn.loop import advance
from tramai.engine.turn.single_flight import share
from tramai.engine.turn_state import Turn

# Part of the key too, so releases with different formats never touch each other's entries.
_VERSION: Final = 1
# Keys hold the names of classes, so one that has moved keeps the name that stored entries know.
_STORED_NAMES = {"tramai.redaction.redactor.Redactor": "tramai.resilience.redactor.Redactor"}
_CACHE = Wait("the response cache")


@dataclass(frozen=True, slots=True)
class _Entry:
    version: Literal[1]
    text: str
    route: str | None
    mode: SchemaMode | None
    stored_at: float | None = None  # the first release wrote no time
    citations: Sequence[Citation] = ()


@cache
def _entries() -> TypeAdapter[_Entry]:
    return TypeAdapter(_Entry)


async def cached_answer(call: Call, turn: Turn) -> Any:
    messages = list(turn.messages)
    key = cache_key(call, messages)
    flight, began = (key, call.options.allowances, _judges(call)), time.time()
    (entry, value), led = await share(call, flight, partial(_produce, key, messages))
    if not led and not is_fresh(call, entry.stored_at, began):
        entry, value = await _produce(key, messages, call)
    elif not led:
        try:
            value = await _read(call, entry)  # an object of its own, as callers may change theirs
        except ValueError:  # its type has the same schema, but other validators
            entry, value = await _produce(key, messages, call)
    tell_of_hit(call, entry.route, shared=not led)
    turn.mode, call.tally.citations = entry.mode, list(entry.citations)
    turn.end(Message("assistant", entry.text), entry.text)
    return value


def is_fresh(call: Call, stored_at: float | None, now: float) -> bool:
    """The store's own expiry is that of the call that wrote the entry, which may be longer."""
    ttl = call.binding.settings.cache_ttl
    return ttl is None or stored_at is None or now - stored_at <= ttl


def _judges(call: Call) -> object:
    """Equal where validators decide alike, so that no caller's can fail or steer another's call."""
    operation = call.binding.operation
    if not operation.validators:
        return None
    if operation.roles.private:
        return call
    # The prompt may show only a part of an argument, so an equal key does not make the arguments equal.
    given = [call.arguments[name] for each in operation.validators for name in each.parameters]
    return (
        tuple(id(each.function) for each in operation.validators),
        tuple((type(each), each if type(each) in (str, int, float) else id(each)) for each in given),
    )


def tell_of_hit(call: Call, route: str | None, *, shared: bool) -> None:
    """Give the call its entry's route. It is a hit unless the call was charged for the request."""
    call.tally.route, call.tally.finish_reason = route, "stop"
    if not call.tally.attempts:
        call.tally.cached = True
        call.observers.event("cache.hit", route=route, shared=shared)


async def _produce(key: str, messages: list[Message], call: Call) -> tuple[_Entry, Any]:
    stored = await fetch(call, key)
    if stored is None and (old_key := _first_release_key(call, messages)):
        stored = await fetch(call, old_key)
    if stored is not None:
        try:
            entry = _entries().validate_json(stored)
            if is_fresh(call, entry.stored_at, time.time()):
                return entry, await _read(call, entry)
        except ValueError as error:
            call.observers.event("cache.failed", operation="read", error=type(error).__name__)
    # This turn may serve several calls, so each records only the answer that it takes from it.
    answer = await advance(replace(call, record=None) if call.record else call, Turn(list(messages)))
    tally = call.tally
    entry = _Entry(
        _VERSION, answer.text, tally.route, answer.format.mode, time.time(), tuple(tally.citations)
    )
    await keep(call, key, _entries().dump_json(entry, exclude=None if entry.citations else {"citations"}))
    return entry, answer.value


async def _read(call: Call, entry: _Entry) -> Any:
    return await read_answer(call, entry.text, call.binding.output.format(entry.mode))


async def fetch(call: Call, key: str) -> Any:
    store = call.runtime.cache
    return None if store is None else await _or_none(call, "get", store.get(key, call.time_left()))


async def keep(call: Call, key: str, value: bytes) -> None:
    if (store := call.runtime.cache) is not None:
        await _or_none(call, "put", store.put(key, value, call.binding.settings.cache_ttl, call.time_left()))


async def _or_none(call: Call, operation: str, request: Awaitable[Any]) -> Any:
    """A cache that fails is a miss."""
    call.deadline.waits_for(_CACHE)
    try:
        return await request
    except Exception as error:
        call.observers.event("cache.failed", operation=operation, error=type(error).__name__)
        return None


def cache_key(call: Call, intercepted: Sequence[Message]) -> str:
    return _key(call, intercepted, _sorted(call.binding.settings.extra_body))


def _first_release_key(call: Call, intercepted: Sequence[Message]) -> str | None:
    """It took `extra_body` in the order in which that was written. None if that makes no difference."""
    body = call.binding.settings.extra_body
    return _key(call, intercepted, body) if body and repr(body) != repr(_sorted(body)) else None


def _sorted(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _sorted(data[key]) for key in sorted(data, key=str)}
    return [_sorted(each) for each in data] if isinstance(data, list | tuple) else data


def _key(call: Call, intercepted: Sequence[Message], extra_body: object) -> str:
    binding, runtime = call.binding, call.runtime
    parts = [
        _VERSION,
        cache_names(binding.routes),
        (binding.settings.temperature, binding.settings.max_tokens, extra_body),
        (binding.output.schema or binding.output.type is str, _kind(runtime.structured_output)),
        call.options.namespace,
        [(_kind(each), getattr(each, "cache_key", None)) for each in runtime.interceptors.all],
        [[_described(message) for message in messages] for messages in (call.prompt, intercepted)],
    ]
    if call.earlier:  # only then, so that other calls keep their keys
        parts.append([(_described(message), message.is_error) for message in call.earlier])
    if binding.settings.reasoning is not None:
        parts.append({"reasoning": binding.settings.reasoning})
    if binding.operation.returns.embeds:
        parts.append("embeddings")
    if binding.escalation:
        parts.append({"escalate_to": cache_names(binding.escalation)})
    return hashlib.sha256(to_json(parts, fallback=repr)).hexdigest()


def _kind(plugin: object) -> str:
    kind = f"{type(plugin).__module__}.{type(plugin).__qualname__}"
    return _STORED_NAMES.get(kind, kind)


def _described(message: Message) -> object:
    files = [
        (a.url, a.media_type, a.name, hashlib.sha256(a.data or b"").hexdigest()) for a in message.attachments
    ]
    text = hashlib.sha256(message.content.encode(errors="surrogatepass")).hexdigest()
    return message.role, text, message.tool_calls, message.tool_call_id, files

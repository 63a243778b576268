"""The steps of an embedding call: the interceptors, the cache, and the requests."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

from pydantic import TypeAdapter

from tramai.concurrency.bounded_threads import LONG_TEXT
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Message
from tramai.engine.call import Call
from tramai.engine.embedding.work import embed
from tramai.engine.send.limits import INTERCEPTORS
from tramai.engine.turn.caching import cache_key, fetch, is_fresh, keep, tell_of_hit
from tramai.engine.turn.single_flight import share


@dataclass(frozen=True, slots=True)
class _Entry:
    version: Literal[1]
    vectors: list[list[float]]
    route: str | None
    stored_at: float | None = None


@cache
def _entries() -> TypeAdapter[_Entry]:
    return TypeAdapter(_Entry)


async def embeddings(call: Call) -> Any:
    texts = await intercepted(call, (each.content for each in call.prompt))
    messages = call.tally.messages = [Message("user", text) for text in texts]
    call.observers.confide("on_opened", messages)
    if not all(texts):
        raise ConfigurationError("An interceptor left nothing of a text, and so it has no embedding.")
    if call.binding.settings.cacheable and texts:
        key, began = cache_key(call, messages), time.time()
        entry, led = await share(call, (key, call.options.allowances), partial(_produce, key, texts))
        if not led and not is_fresh(call, entry.stored_at, began):
            entry = await _produce(key, texts, call)
        tell_of_hit(call, entry.route, shared=not led)
        vectors = [list(each) for each in entry.vectors]  # callers may change theirs
    else:
        vectors = await _embed(call, texts)
    return vectors if call.binding.operation.returns.embeds == "many" else vectors[0]


async def intercepted(call: Call, texts: Iterable[str]) -> list[str]:
    """What the request interceptors leave of each text, given to them as one user message."""
    interceptors, passed = call.runtime.interceptors, []
    if not interceptors.all:
        return list(texts)
    call.deadline.waits_for(INTERCEPTORS)
    length = 0  # of the texts since other tasks last had a turn
    for text in texts:
        if (length := length + len(text)) >= LONG_TEXT:
            length = len(text)
            await asyncio.sleep(0)
        messages = await interceptors.request(call.context, [Message("user", text)])
        passed.append("\n\n".join(each.content for each in messages if each.role == "user"))
    return passed


async def _embed(call: Call, texts: list[str]) -> list[list[float]]:
    return await embed(texts, call.binding.routes, call.limits(), call.binding.settings.extra_body)


async def _produce(key: str, texts: list[str], call: Call) -> _Entry:
    if (stored := await fetch(call, key)) is not None:
        try:
            entry = _entries().validate_json(stored)
            if len(entry.vectors) == len(texts) and is_fresh(call, entry.stored_at, time.time()):
                return entry
        except ValueError as error:
            call.observers.event("cache.failed", operation="read", error=type(error).__name__)
    entry = _Entry(1, await _embed(call, texts), call.tally.route, time.time())
    await keep(call, key, _entries().dump_json(entry))
    return entry

"""Writes a call's turn down, with only what has passed the interceptors."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tramai.core.messages import ModelResponse
from tramai.engine.call import Call
from tramai.engine.hooks.interceptors import Reply
from tramai.engine.send.limits import INTERCEPTORS, Wait
from tramai.engine.turn.saving.codec import turn_data
from tramai.engine.turn_state import Turn

_JOURNAL = Wait("its checkpoint to be stored")


async def checkpoint(call: Call, turn: Turn) -> None:
    """If the call has a record, return once the turn as it stands is durable there."""
    if call.record is not None:
        async with call.record.saving:
            data = await written(call, turn)
            call.deadline.waits_for(_JOURNAL)
            await call.record.save(data, call.tally)


async def written(call: Call, turn: Turn) -> dict[str, Any]:
    """The turn as JSON data, with what the call has spent until now."""
    tally = call.tally
    turn.total_usage, turn.total_cost = tally.total_usage(), tally.total_cost()
    turn.citations = tally.citations
    data, cleared = turn_data(turn), call.record.cleared if call.record else {}
    for message in (*data["messages"], data["open_reply"]):
        if (
            message
            and message.get("route")
            and not await _may_keep(call, message.get("provider_data"), cleared)
        ):
            del message["provider_data"]
    return data


async def _may_keep(call: Call, provider_data: Any, cleared: dict[str, bool]) -> bool:
    """Signed reasoning cannot be edited, so it is left out whole if an interceptor would change it."""
    try:
        encoded = json.dumps(provider_data)
    except (TypeError, ValueError):
        return False
    if provider_data is None or not call.runtime.interceptors.all:
        return True
    if encoded not in cleared:
        # A vendor may cut its reasoning into pieces, so those under one key are also read as one text.
        pieces = defaultdict(list)
        for key, text in _strings(provider_data):
            pieces[key].append(text)
        texts = {text for each in pieces.values() for text in (*each, "".join(each)) if text}
        call.deadline.waits_for(INTERCEPTORS)
        cleared[encoded] = all([await _is_unchanged(call, text) for text in sorted(texts)])
    return cleared[encoded]


def _strings(data: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(data, str) and key != "type":  # a vendor's tag, which no model wrote
        yield key, data
    elif isinstance(data, dict):
        for name, each in data.items():
            yield from _strings(each, name)
    elif isinstance(data, list):
        for each in data:
            yield from _strings(each, key)


async def _is_unchanged(call: Call, text: str) -> bool:
    async def reply() -> Reply:
        yield text
        yield ModelResponse(text)

    interceptors = call.runtime.interceptors
    try:
        if call.events is None:
            return (await interceptors.response(call.context, ModelResponse(text))).content == text
        parts = [part async for part in interceptors.stream(call.context, reply())]
    except Exception:  # it refuses the text, which is a reason to leave that out but not to lose the turn
        return False
    return all(part.content == text for part in parts if isinstance(part, ModelResponse))

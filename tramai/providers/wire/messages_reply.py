"""Reads Anthropic Messages replies."""

import contextlib
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from tramai.core.errors import ProviderError
from tramai.core.messages import FinishReason, ModelResponse
from tramai.core.usage import NO_USAGE, Usage
from tramai.providers.failures import from_payload
from tramai.providers.wire.common import Json, as_list, count, tool_calls

_FINISHES: dict[str, FinishReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    # The vendor paused the turn, so the answer is not whole.
    **dict.fromkeys(("pause_turn", "server_timeout", "compaction"), "length"),
    "refusal": "refusal",
}
# A kind of delta: its field, and the field of the block that it adds to.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "input_json_delta": ("partial_json", "input"),
}


def read(payload: Any) -> ModelResponse:
    usage, reason = _usage(payload.get("usage")), payload.get("stop_reason")
    if payload.get("error") or payload.get("type") == "error":
        raise from_payload(payload, usage)
    if reason == "schema_enforcement_failed":
        raise ProviderError("The server could not hold the reply to its schema.", retryable=True, usage=usage)

    texts, found = [], []
    layout: list[Json] = []
    for block in as_list(payload["content"]):
        if block["type"] == "text":
            texts.append(block["text"])
            layout.append({"text_length": len(block["text"])})
        elif block["type"] == "tool_use":
            found.append((block.get("id"), block["name"], block.get("input")))
            layout.append({"call": True} | {k: block[k] for k in ("caller", "toolset_name") if block.get(k)})
        else:
            layout.append(block)
    return ModelResponse(
        "".join(texts),
        tool_calls(found),
        finish_reason=_FINISHES.get(reason, "tool_calls" if found else "stop"),
        usage=usage,
        provider_data=layout if len(layout) > len(texts) + len(found) else None,
    )


class MessagesAssembler:
    def __init__(self) -> None:
        self.ended = False
        self._blocks: list[tuple[Json, dict[str, list[str]]]] = []
        self._pieces: dict[int, dict[str, list[str]]] = {}
        self._reason: str | None = None
        self._usage: Json = {}

    @property
    def has_output(self) -> bool:
        return bool(self._blocks)

    def feed(self, data: bytes) -> str:
        event = from_json(data, cache_strings="keys")
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            if names := _DELTAS.get(delta["type"]):
                source, target = names
                piece: str = delta[source] or ""
                self._pieces[event["index"]].setdefault(target, []).append(piece)
                if target == "text":
                    return piece
            elif delta["type"] == "compaction_delta":  # It holds whole values, not pieces.
                self._blocks[-1][0].update(delta, type="compaction")
        elif kind == "content_block_start":
            return self._start(event["index"], event["content_block"])
        elif kind == "message_start":
            message = event["message"]
            self._update(message, message.get("usage"))
            return "".join(self._start(*each) for each in enumerate(message.get("content") or ()))
        elif kind == "message_delta":
            self._update(event["delta"], event.get("usage"))
        elif kind == "message_stop":
            self.ended = True
        elif kind == "error" or event.get("error"):
            raise from_payload(event)
        return ""

    def result(self) -> ModelResponse:
        if not self._blocks and self._reason is None:
            raise ValueError("the stream held no message")
        for block, fields in self._blocks:
            for name, pieces in fields.items():
                text = "".join(pieces)
                if name != "input":
                    block[name] = (block.get(name) or "") + text
                elif block["type"] == "tool_use":
                    block[name] = text or block.get(name)  # as written, even if it is not JSON
                else:
                    with contextlib.suppress(ValueError):
                        block[name] = from_json(text)
        content = [block for block, _ in self._blocks]
        return read({"content": content, "stop_reason": self._reason, "usage": self._usage})

    def usage(self) -> Usage | None:
        return _usage(self._usage)

    def _start(self, index: int, block: Json) -> str:
        self._pieces[index] = {}
        self._blocks.append((block, self._pieces[index]))
        return (block.get("text") or "") if block["type"] == "text" else ""

    def _update(self, message: Json, usage: Any) -> None:
        """Counts are cumulative, and one that is left out keeps its value."""
        self._reason = message.get("stop_reason") or self._reason
        if isinstance(usage, dict):
            # Gateways write zeros for what they leave out. Beside an input count, a zero is meant.
            is_whole = bool(usage.get("input_tokens"))
            for name, value in usage.items():
                if value or name not in self._usage or (is_whole and value is not None):
                    self._usage[name] = value


def _usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict) or (
        usage.get("input_tokens") is None and usage.get("output_tokens") is None
    ):
        return None
    total = _counts(usage)
    # The counts at the top leave out compaction and advisors, which only the list of iterations has.
    if isinstance(iterations := usage.get("iterations"), list) and iterations:
        summed = sum(map(_counts, iterations), NO_USAGE)
        if summed.total_tokens >= total.total_tokens:  # else the list is junk
            return replace(summed, reasoning_tokens=max(summed.reasoning_tokens, total.reasoning_tokens))
    return total


def _counts(usage: Any) -> Usage:
    read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    details = usage.get("output_tokens_details") if isinstance(usage, dict) else None
    return Usage(
        count(usage, "input_tokens") + read + written,
        count(usage, "output_tokens"),
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=count(details, "thinking_tokens"),
    )

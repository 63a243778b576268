"""Reads Anthropic Messages replies."""

import contextlib
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from tramai.core.errors import ProviderError
from tramai.core.messages import ModelResponse
from tramai.core.usage import NO_USAGE, Bill, Usage, billed
from tramai.providers.failures import from_payload
from tramai.providers.wire.common import Json, as_list, citations, count, objects, tier, tool_calls, words
from tramai.providers.wire.endings import finish_of

# A kind of delta: its field, and the field of the block that it adds to.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "input_json_delta": ("partial_json", "input"),
}
_OF_THE_MESSAGE = ("id", "model", "stop_reason", "stop_details", "container")


def read(payload: Any) -> ModelResponse:
    usage, reason = _usage(payload), payload.get("stop_reason")
    if payload.get("error") or payload.get("type") == "error":
        raise from_payload(payload, usage)
    if reason == "schema_enforcement_failed":
        raise ProviderError("The server could not hold the reply to its schema.", retryable=True, usage=usage)

    texts, found, sources = [], [], []
    layout: list[Json] = []
    for block in as_list(payload["content"]):
        if block["type"] == "text":
            texts.append(block["text"])
            cited = objects(block.get("citations"))
            sources += cited
            layout.append({"text_length": len(block["text"])} | ({"citations": cited} if cited else {}))
        elif block["type"] == "tool_use":
            found.append((block.get("id"), block["name"], block.get("input")))
            layout.append({"call": True} | {k: block[k] for k in ("caller", "toolset_name") if block.get(k)})
        else:
            layout.append(block)
    finish, detail = finish_of(reason, usage, bool(found))
    if finish == "refusal" and isinstance(why := payload.get("stop_details"), dict):
        detail = (
            ": ".join(filter(None, (words(why.get("category")), words(why.get("explanation"))))) or detail
        )
    return ModelResponse(
        "".join(texts),
        tool_calls(found),
        finish_reason=finish,
        finish_detail=detail,
        usage=usage,
        provider_data=layout if len(layout) > len(texts) + len(found) else None,
        request_id=words(payload.get("id")),
        model=words(payload.get("model")),
        citations=citations(sources) if sources else (),
    )


class MessagesAssembler:
    def __init__(self) -> None:
        self.ended = False
        self._blocks: list[tuple[Json, dict[str, list[str]]]] = []
        self._pieces: dict[int, dict[str, list[str]]] = {}
        self._message: Json = {}  # its fields beside the content and the usage
        self.thoughts: list[str] = []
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
                if target == "thinking":
                    self.thoughts.append(piece)
            elif delta["type"] == "citations_delta":
                block = self._blocks[-1][0]
                block["citations"] = block.get("citations") or []
                block["citations"].append(delta["citation"])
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
        if not self._blocks and "stop_reason" not in self._message:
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
        return read({**self._message, "content": content, "usage": self._usage})

    def usage(self) -> Usage | None:
        return _usage({**self._message, "usage": self._usage})

    def _start(self, index: int, block: Json) -> str:
        self._pieces[index] = {}
        self._blocks.append((block, self._pieces[index]))
        self.thoughts.append(words(block.get("thinking")) or "")
        return (block.get("text") or "") if block["type"] == "text" else ""

    def _update(self, message: Json, usage: Any) -> None:
        """Counts are cumulative, and one that is left out keeps its value."""
        self._message |= {name: message[name] for name in _OF_THE_MESSAGE if message.get(name)}
        if isinstance(usage, dict):
            # Gateways write zeros for what they leave out. Beside an input count, a zero is meant.
            is_whole = bool(usage.get("input_tokens"))
            for name, value in usage.items():
                if value or name not in self._usage or (is_whole and value is not None):
                    self._usage[name] = value


def _usage(message: Json) -> Usage | None:
    usage = message.get("usage")
    if not isinstance(usage, dict) or (
        usage.get("input_tokens") is None and usage.get("output_tokens") is None
    ):
        return None
    total, own = _counts(usage), [usage]
    others: list[tuple[str, Usage]] = []
    # The counts at the top leave out compaction and advisors, which only the list of iterations has.
    if iterations := objects(usage.get("iterations")):
        summed = sum(map(_counts, iterations), NO_USAGE)
        if summed.total_tokens >= total.total_tokens:  # else the list is junk
            total = replace(summed, reasoning_tokens=max(summed.reasoning_tokens, total.reasoning_tokens))
            own = [each for each in iterations if words(each.get("model")) in (None, message.get("model"))]
            others = [
                (each["model"], billed(_counts(each), Bill(hour_cache_writes=_hour_writes([each]))))
                for each in iterations
                if words(each.get("model")) not in (None, message.get("model"))
            ]
    tools = usage.get("server_tool_use")
    bill = Bill(
        tier(usage.get("service_tier"), usage.get("speed"), usage.get("inference_geo")),
        count(tools, "web_search_requests"),
        other_fees=bool(message.get("container") or count(tools, "code_execution_requests")),
        hour_cache_writes=_hour_writes(own) or _hour_writes([usage]),
        other_models=tuple(others),
    )
    return billed(total, bill)


def _hour_writes(usages: list[Json]) -> int:
    return sum(count(usage.get("cache_creation"), "ephemeral_1h_input_tokens") for usage in usages)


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

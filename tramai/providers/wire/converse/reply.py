"""Reads Converse replies."""

import contextlib
from typing import Any

from pydantic_core import from_json

from tramai.core.messages import ModelResponse
from tramai.core.usage import Bill, Usage, billed
from tramai.providers.failures import from_payload
from tramai.providers.wire.common import Json, as_list, citations, count, objects, tier, tool_calls
from tramai.providers.wire.endings import finish_of

# A failure in mid-stream has no status of its own. One that is not listed may be retried.
_STATUSES = {
    "throttlingexception": 429,
    "validationexception": 400,
    "accessdeniedexception": 403,
    "modeltimeoutexception": 408,
    "internalserverexception": 500,
    "serviceunavailableexception": 503,
}


def read(payload: Any) -> ModelResponse:
    if "output" not in payload and (payload.get("message") or payload.get("error")):
        raise from_payload(payload)
    blocks = as_list(payload["output"]["message"]["content"])
    texts, found = [], []
    sources: list[Json] = []
    layout: list[Json] = []
    for block in blocks:
        if cited := block.get("citationsContent"):
            block = {"text": "".join(each["text"] for each in cited.get("content") or ())}
            sources += map(_source, objects(cited.get("citations")))
        if "text" in block:
            texts.append(block["text"])
            layout.append({"text_length": len(block["text"])})
        elif "toolUse" in block and not _is_the_vendors(block):
            call = block["toolUse"]
            found.append((call.get("toolUseId"), call["name"], call.get("input")))
            layout.append({"call": True})
        else:
            layout.append(block)
    usage = _usage(payload, blocks)
    finish, detail = finish_of(payload.get("stopReason"), usage, bool(found))
    return ModelResponse(
        "".join(texts),
        tool_calls(found),
        finish_reason=finish,
        finish_detail=detail,
        usage=usage,
        provider_data=layout if len(layout) > len(texts) + len(found) else None,
        citations=citations(sources),
    )


class _Block:
    """One block of a stream, in pieces."""

    def __init__(self, start: Json) -> None:
        self.start = start  # empty for text and reasoning
        self.pieces: dict[str, list[Any]] = {}

    def add(self, field: str, piece: Any) -> None:
        self.pieces.setdefault(field, []).append(piece)

    def whole(self) -> Json:
        def joined(field: str) -> str:
            return "".join(self.pieces.get(field, ()))

        if "toolUse" in self.start:
            arguments: Any = joined("input") or "{}"  # ours stay as written, even if they are not JSON
            if _is_the_vendors(self.start):
                with contextlib.suppress(ValueError):
                    arguments = from_json(arguments)
            return {"toolUse": self.start["toolUse"] | {"input": arguments}}
        if "toolResult" in self.start:
            content = [each for piece in self.pieces.get("toolResult", ()) for each in piece]
            return {"toolResult": self.start["toolResult"] | {"content": content}}
        if "redactedContent" in self.pieces:
            return {"reasoningContent": {"redactedContent": joined("redactedContent")}}
        if self.pieces.keys() & {"thought", "signature"}:
            signed = {"signature": signature} if (signature := joined("signature")) else {}
            return {"reasoningContent": {"reasoningText": {"text": joined("thought"), **signed}}}
        if "input" in self.pieces:
            raise ValueError("a tool call has no start")
        return {
            "citationsContent": {
                "content": [{"text": joined("text")}],
                "citations": self.pieces.get("citation"),
            }
        }


class ConverseAssembler:
    """The usage comes after `messageStop`, so the stream ends only with both."""

    def __init__(self) -> None:
        self.ended = False
        self.thoughts: list[str] = []
        self._blocks: dict[int, _Block] = {}
        self._ending: Json = {}

    @property
    def has_output(self) -> bool:
        return bool(self._blocks)

    def feed(self, data: bytes) -> str:
        [(kind, event)] = from_json(data, cache_strings="keys").items()
        if kind == "contentBlockDelta":
            return self._add(event["contentBlockIndex"], event["delta"])
        if kind == "contentBlockStart":
            self._blocks[event["contentBlockIndex"]] = _Block(event["start"])
        elif kind in ("messageStop", "metadata"):
            self._ending |= {kind: True, **event}
            self.ended = "messageStop" in self._ending and "metadata" in self._ending
        elif kind.endswith("Exception"):
            said = event.get("originalMessage") or event.get("message") or event.get("Message") or kind
            raise from_payload({"message": said, "type": kind, "status": _STATUSES.get(kind.lower())})
        return ""

    def result(self) -> ModelResponse:
        content = [block.whole() for block in self._blocks.values()]
        return read(self._ending | {"output": {"message": {"content": content}}})

    def usage(self) -> Usage | None:
        return _usage(self._ending, [block.start for block in self._blocks.values()])

    def _add(self, index: int, delta: Json) -> str:
        block = self._blocks.get(index) or self._blocks.setdefault(index, _Block({}))
        if "text" in delta:
            block.add("text", text := delta["text"])
            return text  # type: ignore[no-any-return]
        for field, piece in (delta.get("reasoningContent") or delta.get("toolUse") or delta).items():
            if field == "text":
                self.thoughts.append("" + piece)
            block.add("thought" if field == "text" else field, piece)
        return ""


def _is_the_vendors(block: Json) -> bool:
    """A tool that Bedrock ran itself, whose result follows in the same reply."""
    return bool((block.get("toolUse") or {}).get("type") == "server_tool_use")


def _source(citation: Json) -> Json:
    quoted = "".join(each.get("text") or "" for each in objects(citation.get("sourceContent")))
    web = (citation.get("location") or {}).get("web") or {}
    return {"url": web.get("url"), "title": citation.get("title"), "snippet": quoted}


def _usage(payload: Json, blocks: list[Json]) -> Usage | None:
    counts = payload.get("usage")
    if not isinstance(counts, dict) or not counts.keys() & {"inputTokens", "outputTokens"}:
        return None
    read, written = count(counts, "cacheReadInputTokens"), count(counts, "cacheWriteInputTokens")
    usage = Usage(
        count(counts, "inputTokens") + read + written,
        count(counts, "outputTokens"),
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
    service, speed, trace = (
        next(iter(objects([payload.get(name)])), {}) for name in ("serviceTier", "performanceConfig", "trace")
    )
    bill = Bill(
        tier=tier(service.get("type"), speed.get("latency")),
        other_fees=any(map(_is_the_vendors, blocks)) or "guardrail" in trace,
        hour_cache_writes=sum(
            count(each, "inputTokens")
            for each in objects(counts.get("cacheDetails"))
            if each.get("ttl") == "1h"
        ),
    )
    return billed(usage, bill)

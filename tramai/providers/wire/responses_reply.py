"""Reads Responses replies."""

from typing import Any

from pydantic_core import from_json

from tramai.core.errors import ProviderError
from tramai.core.messages import ModelResponse
from tramai.core.usage import Bill, Usage
from tramai.providers.failures import from_payload
from tramai.providers.wire.common import (
    Json,
    as_list,
    citations,
    count,
    objects,
    openai_usage,
    tier,
    tool_calls,
    words,
)
from tramai.providers.wire.endings import finish_of

_ENDS = frozenset({"response.completed", "response.incomplete", "response.failed"})
_REASONING = frozenset({"response.reasoning_summary_text.delta", "response.reasoning_text.delta"})
_UNCOUNTED_FEES = frozenset({"code_interpreter_call", "image_generation_call", "shell_call"})
# Items that wait for the client to act. `extra_body` can offer such tools, but only functions are run.
_NOT_RUN = frozenset({
    "custom_tool_call", "computer_call", "local_shell_call", "shell_call", "apply_patch_call",
    "mcp_approval_request",
})  # fmt: skip


def read(payload: Any) -> ModelResponse:
    usage, status = _usage(payload), payload.get("status")
    if payload.get("error") or payload.get("type") == "error":
        raise from_payload(payload, usage)
    reason = (payload.get("incomplete_details") or {}).get("reason")
    if status not in (None, "", "completed", "incomplete") and reason != "content_filter":
        raise ProviderError(f"The response was not finished: it is {status}.", retryable=True, usage=usage)

    texts, refusals, found, sources = [], [], [], []
    layout: list[Json] = []
    cut = status == "incomplete"
    for item in as_list(payload["output"]):
        if item["type"] == "message":
            parts = as_list(item["content"] or [])
            text = "".join(part["text"] or "" for part in parts if part["type"] == "output_text")
            refusals += [part["refusal"] for part in parts if part["type"] == "refusal"]
            if item.get("phase") == "commentary":
                layout.append({**_fields(item, "id", "phase"), "commentary": text})
            else:
                texts.append(text)
                layout.append({**_fields(item, "id", "phase"), "text_length": len(text)})
                sources += [
                    _source(n, text=p.get("text") or "") for p in parts for n in objects(p.get("annotations"))
                ]
        elif item["type"] == "function_call":
            found.append((item.get("call_id"), item["name"], item.get("arguments")))
            layout.append({**_fields(item, "id", "namespace"), "call": True})
        else:
            layout.append(_fields(item, *item))
            continue
        cut = cut or item.get("status") == "incomplete"

    finish, detail = finish_of(reason, usage, bool(found))
    if cut and finish != "refusal":
        finish = "length"
    if finish == "stop" and any(texts) and (kind := layout[-1].get("type")) in _NOT_RUN:
        message = f"The reply ends in a {kind}, which tramai cannot act on. Its text is not the answer."
        raise ProviderError(message, usage=usage)
    return ModelResponse(
        "".join(refusals or texts),
        tool_calls(found),
        finish_reason="refusal" if refusals else finish,
        finish_detail=detail,
        usage=usage,
        provider_data=_to_keep(layout),
        request_id=words(payload.get("id")),
        model=words(payload.get("model")),
        citations=citations(sources) if sources else (),
    )


class ResponsesAssembler:
    def __init__(self) -> None:
        self.ended = self.has_output = False
        self.thoughts: list[str] = []
        self._commentary: set[Any] = set()  # the ids of such messages
        self._in_commentary = False  # the latest item, for a server whose deltas name none
        self._text: list[str] = []
        self._items: list[Json] = []
        self._response: Json = {}

    def feed(self, data: bytes) -> str:
        if data == b"[DONE]":  # Some gateways add it. It is not this format's end marker.
            return ""
        event = from_json(data, cache_strings="keys")
        kind = event.get("type")
        if not self.has_output and isinstance(kind, str):
            self.has_output = kind.startswith("response.output_") or kind.endswith(".delta")
        if kind == "response.output_text.delta":
            id, piece = event.get("item_id"), event["delta"] or ""
            if id in self._commentary if id else self._in_commentary:
                self.thoughts.append(piece)
                return ""
            self._text.append(piece)
            return self._text[-1]
        if kind in _REASONING:
            self.thoughts.append(event["delta"] or "")
        elif kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            self.thoughts.append("\n\n")
        elif kind == "response.output_item.added":
            self._in_commentary = event["item"].get("phase") == "commentary"
            if self._in_commentary:
                self._commentary.add(event["item"].get("id"))
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in _ENDS:
            self._response = {**event["response"]}
            if kind != "response.completed" or not self._response.get("status"):
                self._response["status"] = kind.removeprefix("response.")
            self.ended = True
        elif kind in ("error", "response.error") or event.get("error"):
            raise from_payload(event)
        return ""

    def result(self) -> ModelResponse:
        # The last event may leave out items, or the reasoning's encrypted content.
        reasoning = {item.get("id"): item for item in self._items if item.get("encrypted_content")}
        items = max(self._response.get("output") or [], self._items, key=len)
        output = [reasoning.get(item.get("id"), item) for item in items]
        if self._text and not any(i["type"] == "message" and i.get("phase") != "commentary" for i in output):
            output.append(
                {"type": "message", "content": [{"type": "output_text", "text": "".join(self._text)}]}
            )
        return read({**self._response, "output": output})

    def usage(self) -> Usage | None:
        return _usage(self._response)


def _usage(response: Json) -> Usage | None:
    searches = file_searches = 0
    other_fees = False
    for item in objects(response.get("output")):
        kind, action = words(item.get("type")), item.get("action")
        if kind == "web_search_call":  # Opening a page, or looking within one, has no fee.
            searches += not isinstance(action, dict) or action.get("type") == "search"
        file_searches += kind == "file_search_call"
        other_fees |= kind in _UNCOUNTED_FEES
    if isinstance(counted := response.get("tool_usage"), dict):
        searches = count(counted.get("web_search"), "num_requests") or searches
    bill = Bill(tier(response.get("service_tier")), searches, file_searches, other_fees)
    return openai_usage(response.get("usage"), "input_tokens", "output_tokens", bill)


def _source(annotation: Json, *, text: str) -> Json:
    """An annotation has none of its source's text, but marks the part of the answer that rests on it."""
    return {
        **annotation,
        "cited_text": text[count(annotation, "start_index") : count(annotation, "end_index")],
    }


def _fields(item: Json, *names: str) -> Json:
    return {name: item[name] for name in names if item.get(name) is not None}


def _to_keep(layout: list[Json]) -> list[Json] | None:
    """What must go back with this reply, if anything."""
    # Nothing is stored, so reasoning that is only an id cannot go back, nor can the ids that are tied to it.
    kept = [
        p for p in layout if p.get("type") != "reasoning" or p.get("encrypted_content") or p.get("content")
    ]
    if len(kept) < len(layout):
        kept = [part if "type" in part else _fields(part, *(part.keys() - {"id"})) for part in kept]
    return kept if any(part.keys() & {"type", "phase", "namespace"} for part in kept) else None

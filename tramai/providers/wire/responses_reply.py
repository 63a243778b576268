"""Reads Responses replies."""

from typing import Any

from pydantic_core import from_json

from tramai.core.errors import ProviderError
from tramai.core.messages import FinishReason, ModelResponse
from tramai.core.usage import Usage
from tramai.providers.failures import from_payload
from tramai.providers.wire.common import Json, as_list, openai_usage, tool_calls

_ENDS = frozenset({"response.completed", "response.incomplete", "response.failed"})


def read(payload: Any) -> ModelResponse:
    usage, status = _usage(payload), payload.get("status")
    if payload.get("error") or payload.get("type") == "error":
        raise from_payload(payload, usage)
    if status in ("failed", "cancelled", "queued", "in_progress"):
        raise ProviderError(f"The response was not finished: it is {status}.", retryable=True, usage=usage)

    texts, refusals, found = [], [], []
    layout: list[Json] = []
    cut = status == "incomplete"
    for item in as_list(payload["output"]):
        if item["type"] == "message":
            parts = as_list(item["content"] or [])
            texts.append("".join(part["text"] or "" for part in parts if part["type"] == "output_text"))
            refusals += [part["refusal"] for part in parts if part["type"] == "refusal"]
            layout.append({**_fields(item, "id", "phase"), "text_length": len(texts[-1])})
        elif item["type"] == "function_call":
            found.append((item.get("call_id"), item["name"], item.get("arguments")))
            layout.append({**_fields(item, "id", "namespace"), "call": True})
        else:
            layout.append(_fields(item, *item))
            continue
        cut = cut or item.get("status") == "incomplete"

    finish: FinishReason = "length" if cut else "tool_calls" if found else "stop"
    if refusals or (payload.get("incomplete_details") or {}).get("reason") == "content_filter":
        finish = "refusal"
    text = "".join(refusals or texts)
    return ModelResponse(
        text, tool_calls(found), finish_reason=finish, usage=usage, provider_data=_to_keep(layout)
    )


class ResponsesAssembler:
    def __init__(self) -> None:
        self.ended = self.has_output = False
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
            self._text.append(event["delta"] or "")
            return self._text[-1]
        if kind == "response.output_item.done":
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
        if self._text and not any(item["type"] == "message" for item in output):
            output.append(
                {"type": "message", "content": [{"type": "output_text", "text": "".join(self._text)}]}
            )
        return read({**self._response, "output": output})

    def usage(self) -> Usage | None:
        return _usage(self._response)


def _usage(response: Json) -> Usage | None:
    return openai_usage(response.get("usage"), "input_tokens", "output_tokens")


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

"""Reads Chat Completions replies."""

from typing import Any

from pydantic_core import from_json

from tramai.core.errors import ProviderError
from tramai.core.messages import FinishReason, ModelResponse
from tramai.core.usage import Usage
from tramai.providers.failures import from_payload
from tramai.providers.wire.chat_calls import CallFragments
from tramai.providers.wire.common import Json, as_list, count, openai_usage, tool_calls

_FINISHES: dict[str, FinishReason] = {
    **dict.fromkeys(("length", "model_length", "max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "sensitive", "recitation"), "refusal"),
}
_BROKEN_OFF = frozenset(
    {
        "error",
        "network_error",
        "abort",
        "aborted",
        "insufficient_system_resource",
        "function_call_filter",
        "malformed_function_call",
    }
)


def read(payload: Any) -> ModelResponse:
    usage = _usage(payload.get("usage"))
    if payload.get("error") or payload.get("object") == "error":
        raise from_payload(payload, usage)
    choice = payload["choices"][0]
    if choice.get("error"):
        raise from_payload(choice, usage)
    reason = (choice.get("finish_reason") or "").partition(":")[0].lower()
    if reason in _BROKEN_OFF:
        raise ProviderError(f"The server broke off the reply ({reason}).", retryable=True, usage=usage)
    finish = _FINISHES.get(reason)
    message = (choice.get("message") or {}) if finish else choice["message"]
    if not (finish or message.keys() & {"role", "content", "tool_calls", "refusal"}):
        raise ValueError("not a message")

    text = _text(message.get("content"))
    if message.get("refusal"):
        text, finish = _text(message["refusal"]), "refusal"
    data = {name: message[name] for name in ("reasoning_content", "reasoning_details") if message.get(name)}
    found = message.get("tool_calls")
    if not found:
        return ModelResponse(text, finish_reason=finish or "stop", usage=usage, provider_data=data or None)

    calls = tool_calls((c.get("id"), c["function"]["name"], c["function"].get("arguments")) for c in found)
    extras = [call.get("extra_content") for call in found]
    extras[0] = extras[0] or message.get("extra_content")
    if any(extras):
        data["extra_content"] = extras
    return ModelResponse(
        text, calls, finish_reason=finish or "tool_calls", usage=usage, provider_data=data or None
    )


class ChatAssembler:
    def __init__(self) -> None:
        self.ended = False
        self._choice: Json | None = None
        self._texts: dict[str, list[str]] = {"content": [], "refusal": [], "reasoning_content": []}
        self._details: list[list[Json]] = []
        self._calls = CallFragments()
        self._extra: Any = None
        self._usage: Any = None
        self._wrote_more = False  # than text

    @property
    def has_output(self) -> bool:
        return self._wrote_more or any(self._texts["content"])

    def feed(self, data: bytes) -> str:
        if data == b"[DONE]":
            self.ended = True
            return ""
        chunk = from_json(data, cache_strings="keys")
        if usage := chunk.get("usage") or ("x_groq" in chunk and (chunk["x_groq"] or {}).get("usage")):
            self._note_usage(usage)
        if chunk.get("error") or chunk.get("object") == "error":
            raise from_payload(chunk)
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            if choice.get("error"):
                raise from_payload(choice)
            if "usage" in choice and not usage:
                self._note_usage(choice["usage"])
            # The first reason stands: some servers say "stop" again beside the usage.
            if self._choice is None or self._choice.get("finish_reason") in (None, "", "stop", "tool_calls"):
                self._choice = choice
            delta = choice.get("delta")
            if not delta:
                break
            text = _text(delta.get("content"))
            self._texts["content"].append(text)
            if len(delta) > 1 or not text:
                self._take_the_rest(delta)
            return text
        return ""

    def result(self) -> ModelResponse:
        if self._choice is None:
            raise ValueError("no chunk had a choice")
        message: Json = {name: "".join(pieces) for name, pieces in self._texts.items()}
        message["tool_calls"] = self._calls.whole()
        message["reasoning_details"] = [_joined(fragments) for fragments in self._details]
        message["extra_content"] = self._extra
        return read({"choices": [{**self._choice, "message": message}], "usage": self._usage})

    def usage(self) -> Usage | None:
        return _usage(self._usage)

    def _note_usage(self, usage: Any) -> None:
        """The latest counts stand, unless they are only zeros."""
        if self._usage is None or count(usage, "prompt_tokens") or count(usage, "completion_tokens"):
            self._usage = usage

    def _take_the_rest(self, delta: Json) -> None:
        self._wrote_more = self._wrote_more or any(value for name, value in delta.items() if name != "role")
        for name in ("refusal", "reasoning_content"):
            if piece := delta.get(name):
                self._texts[name].append(piece)
        for fragment in delta.get("tool_calls") or ():
            self._calls.add(fragment)
        for detail in delta.get("reasoning_details") or ():
            if self._details and _continues(self._details[-1][-1], detail):
                self._details[-1].append(detail)
            else:
                self._details.append([detail])
        self._extra = delta.get("extra_content") or self._extra


def _usage(usage: Any) -> Usage | None:
    return openai_usage(usage, "prompt_tokens", "completion_tokens")


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    if content is None:
        return ""
    return "".join(part["text"] for part in as_list(content) if part["type"] == "text")


def _continues(last: Json, detail: Json) -> bool:
    """Whether `detail` is more of the same block of OpenRouter's reasoning. A signature ends a block."""
    same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
    return same and "data" not in detail and not last.get("signature")


def _joined(fragments: list[Json]) -> Json:
    whole = {
        name: value for fragment in fragments for name, value in fragment.items() if value not in (None, "")
    }
    for name in ("text", "summary"):
        if any(name in fragment for fragment in fragments):
            whole[name] = "".join(fragment.get(name) or "" for fragment in fragments)
    return whole

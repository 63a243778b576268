"""Reads Chat Completions replies."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

from tramai.core.messages import ModelResponse
from tramai.core.usage import NO_BILL, Bill, Usage
from tramai.providers.failures import from_payload
from tramai.providers.wire.chat_calls import CallFragments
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

_OF_THE_REPLY = ("id", "model", "service_tier")
_SEARCH_MODEL = re.compile("-search-(preview|api)")  # OpenAI's, with a fee for each request


def read(payload: Any) -> ModelResponse:
    if payload.get("error") or payload.get("object") == "error":
        raise from_payload(payload, _usage(payload))
    choice, *others = payload["choices"]
    message = choice.get("message") or {}
    usage, reason = _usage(payload, message), choice.get("finish_reason")
    if choice.get("error"):
        raise from_payload(choice, usage)
    found = message.get("tool_calls") or []
    if not found and reason == "tool_calls":  # A gateway may put the call in a choice of its own.
        found = next(filter(None, ((each.get("message") or {}).get("tool_calls") for each in others)), [])
    finish, detail = finish_of(reason, usage, bool(found))
    if finish == "stop" and not message.keys() & {"role", "content", "tool_calls", "refusal"}:
        raise ValueError("not a message")

    text = _text(message.get("content"))
    if message.get("refusal"):
        text, finish = _text(message["refusal"]), "refusal"
    data = {name: message[name] for name in ("reasoning_content", "reasoning_details") if message.get(name)}
    calls = tool_calls((c.get("id"), c["function"]["name"], c["function"].get("arguments")) for c in found)
    if extras := [call.get("extra_content") for call in found]:
        extras[0] = extras[0] or message.get("extra_content")
    if any(extras):
        data["extra_content"] = extras
    notes = objects(message.get("annotations"))
    return ModelResponse(
        text,
        calls,
        finish_reason=finish,
        finish_detail=detail,
        usage=usage,
        provider_data=data or None,
        request_id=words(payload.get("id")),
        model=words(payload.get("model")),
        citations=citations(objects([note.get("url_citation") for note in notes])) if notes else (),
    )


class ChatAssembler:
    def __init__(self) -> None:
        self.ended = False
        self.thoughts: list[str] = []
        self._reply: Json = {}  # its fields beside the choices
        self._reason: str | None = None  # "" once a choice has come
        self._lists: dict[str, list[Json]] = {"annotations": [], "executed_tools": []}
        self._other_calls: dict[int, CallFragments] = {}  # by choice
        self._texts: dict[str, list[str]] = {"content": [], "refusal": [], "reasoning_content": []}
        self._details: list[list[Json]] = []
        self._calls = CallFragments()
        self._extra: Any = None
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
        if usage or not self._reason:
            for name in _OF_THE_REPLY:
                if chunk.get(name):
                    self._reply[name] = chunk[name]
        text = ""
        for choice in chunk.get("choices") or ():
            if index := choice.get("index"):
                for fragment in (choice.get("delta") or {}).get("tool_calls") or ():
                    self._other_calls.setdefault(index, CallFragments()).add(fragment)
                continue
            if choice.get("error"):
                raise from_payload(choice)
            if "usage" in choice and not usage:
                self._note_usage(choice["usage"])
            # The first reason stands: some servers say "stop" again beside the usage.
            reason = choice.get("finish_reason") or ""
            if not self._reason or (self._reason in ("stop", "tool_calls") and reason not in ("", "stop")):
                self._reason = reason
            if delta := choice.get("delta"):
                piece = _text(delta.get("content"))
                self._texts["content"].append(piece)
                if len(delta) > 1 or not isinstance(delta.get("content"), str):
                    self._take_the_rest(delta)
                text += piece
        return text

    def result(self) -> ModelResponse:
        if self._reason is None:
            raise ValueError("no chunk had a choice")
        message: Json = {name: "".join(pieces) for name, pieces in self._texts.items()} | self._lists
        message["tool_calls"] = self._calls.whole()
        message["reasoning_details"] = [_joined(fragments) for fragments in self._details]
        message["extra_content"] = self._extra
        others = [{"message": {"tool_calls": calls.whole()}} for calls in self._other_calls.values()]
        return read(
            {**self._reply, "choices": [{"finish_reason": self._reason, "message": message}, *others]}
        )

    def usage(self) -> Usage | None:
        return _usage(self._reply, self._lists)

    def _note_usage(self, usage: Any) -> None:
        """The latest counts stand, unless they are only zeros."""
        if "usage" not in self._reply or count(usage, "prompt_tokens") or count(usage, "completion_tokens"):
            self._reply["usage"] = usage

    def _take_the_rest(self, delta: Json) -> None:
        self._wrote_more = self._wrote_more or any(value for name, value in delta.items() if name != "role")
        for name in ("refusal", "reasoning_content"):
            if piece := delta.get(name):
                self._texts[name].append(piece)
        self.thoughts += _thoughts(delta)
        for name, entries in self._lists.items():
            entries += objects(delta.get(name))
        for fragment in delta.get("tool_calls") or ():
            self._calls.add(fragment)
        for detail in delta.get("reasoning_details") or ():
            if self._details and _continues(self._details[-1][-1], detail):
                self._details[-1].append(detail)
            else:
                self._details.append([detail])
        self._extra = delta.get("extra_content") or self._extra


def _usage(reply: Json, message: Mapping[str, Any] | None = None) -> Usage | None:
    # Citations come from a search, and Groq lists the tools that it ran. Neither says what they cost.
    ran_tools = bool(message and (message.get("annotations") or message.get("executed_tools")))
    always_searches = bool(_SEARCH_MODEL.search(words(reply.get("model")) or ""))
    priced_tier, has_fees = tier(reply.get("service_tier")), ran_tools or always_searches
    bill = Bill(priced_tier, other_fees=has_fees) if priced_tier or has_fees else NO_BILL
    return openai_usage(reply.get("usage"), "prompt_tokens", "completion_tokens", bill)


def _thoughts(delta: Json) -> list[str]:
    """A server may give the same reasoning under several names, so the first that has any counts."""
    if piece := words(delta.get("reasoning_content")) or words(delta.get("reasoning")):
        return [piece]
    parts = objects(delta.get("reasoning_details")) or [
        inner for part in objects(delta.get("content")) for inner in objects(part.get("thinking"))
    ]
    return [words(part.get("text") or part.get("summary")) or "" for part in parts]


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

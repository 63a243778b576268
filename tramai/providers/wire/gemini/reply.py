"""Reads Gemini replies."""

from typing import Any

from pydantic_core import from_json

from tramai.core.errors import ProviderError
from tramai.core.messages import Citation, ModelResponse
from tramai.core.usage import Bill, Usage, billed
from tramai.providers.failures import from_payload
from tramai.providers.wire.common import Json, as_list, citations, count, objects, tier, tool_calls, words
from tramai.providers.wire.endings import finish_of
from tramai.providers.wire.gemini.names import from_gemini

_COUNTS = ("promptTokenCount", "toolUsePromptTokenCount", "candidatesTokenCount", "thoughtsTokenCount")


def read(payload: Any) -> ModelResponse:
    candidate: Json = next(iter(as_list(payload.get("candidates") or [])), {})
    usage = _usage(payload, candidate)
    if payload.get("error"):
        raise from_payload(payload, usage)
    about: Json = {
        "usage": usage,
        "request_id": words(payload.get("responseId")),
        "model": words(payload.get("modelVersion")),
    }
    if not candidate:
        feedback = payload["promptFeedback"]
        why = _explained(feedback["blockReason"], feedback.get("blockReasonMessage"))
        return ModelResponse("", finish_reason="refusal", finish_detail=why, **about)

    texts, found = [], []
    layout: list[Json] = []
    for part in _parts(candidate):
        signed = {"thoughtSignature": part["thoughtSignature"]} if part.get("thoughtSignature") else {}
        if call := part.get("functionCall"):
            found.append((call.get("id"), from_gemini(call["name"]), call.get("args")))
            layout.append({"call": True, **signed, **({"id": call["id"]} if call.get("id") else {})})
        elif "text" in part and not part.get("thought"):
            texts.append(part["text"])
            layout.append({"text_length": len(part["text"]), **signed})
        elif signed or not part.get("thought"):  # a summary of thoughts need not go back
            layout.append(part)
    reason, note = candidate.get("finishReason") or "", candidate.get("finishMessage")
    try:
        finish, detail = finish_of(reason, usage, bool(found))
    except ProviderError as error:
        error.args = (_explained(str(error), note),)
        raise
    return ModelResponse(
        "".join(texts),
        tool_calls(found),
        finish_reason=finish,
        finish_detail=_explained(reason, note) if finish == "refusal" else detail,
        provider_data=layout if any(part.keys() - {"call", "text_length"} for part in layout) else None,
        citations=_citations(candidate),
        **about,
    )


class GeminiAssembler:
    """Each event is a small whole response. There is no end marker but the last one's `finishReason`."""

    def __init__(self) -> None:
        self.ended = False
        self.thoughts: list[str] = []
        self._payload: Json = {}  # the latest of each field; the usage can even fall
        self._candidate: Json = {}
        self._parts: list[tuple[Json, list[str]]] = []  # each with the pieces of its text

    @property
    def has_output(self) -> bool:
        return bool(self._parts)

    def feed(self, data: bytes) -> str:
        event = from_json(data, cache_strings="keys")
        if isinstance(event, list) or event.get("error"):
            raise from_payload(event)
        self._payload |= event
        self.ended = bool((event.get("promptFeedback") or {}).get("blockReason"))
        text = ""
        for candidate in event.get("candidates") or ():
            if not candidate.get("index"):
                self._update(candidate)
                self.ended = bool(candidate.get("finishReason"))
                text += "".join(map(self._add, _parts(candidate)))
        return text

    def result(self) -> ModelResponse:
        parts = [part | {"text": "".join(pieces)} if pieces else part for part, pieces in self._parts]
        candidates = [self._candidate | {"content": {"parts": parts}}] if self._candidate else []
        return read(self._payload | {"candidates": candidates})

    def usage(self) -> Usage | None:
        return _usage(self._payload, self._candidate)

    def _update(self, candidate: Json) -> None:
        """An event may list only the sources and the searches that are new."""
        earlier, latest = _grounding(self._candidate), _grounding(candidate)
        self._candidate |= {name: value for name, value in candidate.items() if value}
        if earlier and latest:
            self._candidate["groundingMetadata"] = merged = earlier | latest
            for name in ("groundingChunks", "webSearchQueries"):
                known = earlier.get(name) or []
                merged[name] = known + [each for each in latest.get(name) or () if each not in known]

    def _add(self, part: Json) -> str:
        """Joins text to the part before it, unless either has a signature, which must stay on its part."""
        if "text" not in part:
            self._parts.append((part, []))
            return ""
        text: str = "" + part["text"]
        last, pieces = self._parts[-1] if self._parts else ({}, [])
        is_signed = "thoughtSignature" in part or "thoughtSignature" in last
        if pieces and not is_signed and bool(last.get("thought")) == bool(part.get("thought")):
            pieces.append(text)
        else:
            self._parts.append((part, [text]))
        if part.get("thought"):
            self.thoughts.append(text)
            return ""
        return text


def _parts(candidate: Json) -> list[Json]:
    """A reply that was cut or refused may have none."""
    return as_list((candidate.get("content") or {}).get("parts") or [])


def _explained(reason: str, note: Any) -> str:
    return f"{reason.rstrip('.')}: {note}" if words(note) else reason


def _grounding(candidate: Json) -> Json:
    found = candidate.get("groundingMetadata")
    return found if isinstance(found, dict) else {}


def _citations(candidate: Json) -> tuple[Citation, ...]:
    chunks = objects(_grounding(candidate).get("groundingChunks"))
    # A chunk has its source under "web", "maps" or the like.
    sources = objects([source for chunk in chunks for source in chunk.values()])
    return citations({**source, "snippet": source.get("text")} for source in sources)


def _usage(payload: Json, candidate: Json) -> Usage | None:
    counts = payload.get("usageMetadata")
    if not isinstance(counts, dict) or not counts.keys() & _COUNTS:
        return None
    prompt, tool_use, answer, thoughts = (count(counts, name) for name in _COUNTS)
    cached = count(counts, "cachedContentTokenCount")
    usage = Usage(prompt + tool_use, answer + thoughts, cache_read_tokens=cached, reasoning_tokens=thoughts)
    grounding = _grounding(candidate)
    queries = grounding.get("webSearchQueries")
    searches = len(list(filter(None, queries))) if isinstance(queries, list) else 0
    # Gemini 2 bills once for a prompt that it grounds. Later models bill each query.
    if "gemini-2" in str(payload.get("modelVersion")):
        searches = min(searches, 1)
    bill = Bill(
        tier=tier(counts.get("serviceTier"), counts.get("trafficType")),
        web_searches=searches,
        other_fees=any("maps" in chunk for chunk in objects(grounding.get("groundingChunks"))),
    )
    return billed(usage, bill)

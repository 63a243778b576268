"""From a 200's bytes to text pieces and a `ModelResponse`, in any format."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pydantic_core import from_json, to_json

from tramai.core.call_events import Reasoning
from tramai.core.errors import ProviderError
from tramai.core.messages import Citation, ModelResponse, ToolCall
from tramai.core.protocols.provider import CountedPiece
from tramai.providers.failures import from_payload, unreadable
from tramai.providers.http.transport import MAX_BODY, MAX_STREAM, too_large
from tramai.providers.secrets import SecretFilter, Secrets
from tramai.providers.think import ThinkFilter, bare_close, strip_think
from tramai.providers.wire.common import Format

# Readers index and join freely: whatever a wrong shape makes them raise is translated here.
_WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError)


def read_body(wire: Format, body: bytes, secrets: Secrets) -> ModelResponse:
    if len(body) > MAX_BODY:
        raise too_large("The reply", MAX_BODY)
    try:
        payload = from_json(body)
        if isinstance(payload, list) and payload[0]["error"]:  # Gemini
            raise from_payload(payload)
        return _cleaned(wire.read(payload), secrets)
    except _WRONG_SHAPE:
        what = f"The reply is not in the {wire.name} format" if body.strip() else "The reply is empty"
        raise unreadable(what, body.strip()) from None


class StreamReading:
    """Feed it bytes until it is `over` or they end, then `finish` it."""

    def __init__(
        self,
        wire: Format,
        secrets: Secrets,
        *,
        show_reasoning: bool = False,
        expects_bare_close: bool = False,
    ) -> None:
        self.had_bare_close = expects_bare_close  # known once the reply is whole
        self.over = False
        self.failure: ProviderError | None = None
        self.assembler = wire.assembler()
        self._wire = wire
        self._secrets = secrets
        self._events = wire.framing()
        self._think = ThinkFilter(expects_bare_close=expects_bare_close)
        self._thought_secret = SecretFilter(secrets) if show_reasoning else None
        self._secret = SecretFilter(secrets)
        self._shown: list[str] = []
        self._size = 0
        self._body: bytearray | None = bytearray()  # until an event shows that this is a stream

    def feed(self, chunk: bytes) -> list[str | Reasoning]:
        """The pieces that `chunk` adds. A failure waits for `finish`, so that those before it are given."""
        events = self._events.feed(chunk)
        self._size += len(chunk)
        if self._body is not None:
            self._body += chunk
            if events:
                self._body = None
            elif self._size > MAX_BODY:
                raise too_large("The reply", MAX_BODY)
        if self._size > MAX_STREAM:
            raise too_large("The stream", MAX_STREAM)
        return self._take(events)

    def _take(self, events: list[bytes]) -> list[str | Reasoning]:
        """The last piece is text, which may be empty."""
        given: list[str | Reasoning] = []
        pieces: list[str] = []
        assembler, is_early = self.assembler, not self._shown
        try:
            for event in events:
                piece = "" + assembler.feed(event)  # a piece that is no str raises here
                if self._thought_secret is not None and (thought := "".join(assembler.thoughts)):
                    given += [*self._text(pieces), *self._reasoning(thought)]
                    pieces = []
                assembler.thoughts.clear()
                pieces.append(piece)
                if assembler.ended:
                    break
        except ProviderError as error:
            self.failure = error
        except _WRONG_SHAPE:
            self.failure = unreadable(f"An event of the stream is not in the {self._wire.name} format", event)
        self.over = assembler.ended or self.failure is not None
        given += self._text(pieces)
        if is_early and (usage := assembler.usage()) is not None:  # Anthropic counts the input at the start
            given[-1] = counted = CountedPiece(given[-1])
            counted.usage = usage
        return given

    def _text(self, pieces: list[str]) -> list[str | Reasoning]:
        """The reasoning of a <think> block in `pieces`, if any, and then the rest of their text."""
        text = self._secret.feed(self._think.feed("".join(pieces)))
        if text:
            self._shown.append(text)
        if not self._think.thoughts:
            return [text]
        thought, self._think.thoughts = "".join(self._think.thoughts), []
        return [*self._reasoning(thought), text]

    def _reasoning(self, thought: str) -> list[Reasoning]:
        shown = self._thought_secret and self._thought_secret.feed(thought)
        return [Reasoning(shown)] if shown else []

    def finish(self) -> tuple[str, ModelResponse]:
        """The text that `feed` has not given, and the whole response."""
        shown = "".join(self._shown)
        if not self.over:
            events = self._events.finish()
            self._body = None if events else self._body
            self._take(events)
        if self.failure is not None:
            raise self.failure
        if self._body is not None:  # The server answered in one piece.
            response = read_body(self._wire, bytes(self._body), self._secrets)
        elif not self.assembler.ended:
            raise unreadable("The stream ended without its end marker, so the reply may be cut off")
        else:
            try:
                response = self.assembler.result()
                self.had_bare_close = bare_close(response.content) is not None
                response = _cleaned(response, self._secrets)
            except _WRONG_SHAPE:
                raise unreadable(f"The stream is not in the {self._wire.name} format") from None
        if response.finish_reason == "refusal":
            return "", response
        if self.had_bare_close and not response.content.startswith(shown):
            message = "The text that was streamed was reasoning: it ended in a </think> with no opening tag."
            raise ProviderError(message, retryable=True, usage=response.usage)
        if response.content.startswith(shown):
            return response.content[len(shown) :], response
        if response.content.split() != shown.split():
            raise unreadable("The stream's pieces do not add up to its final text")
        return "", replace(response, content=shown)


def _cleaned(response: ModelResponse, secrets: Secrets) -> ModelResponse:
    hide = secrets.hide_in_reply
    content = hide(strip_think(response.content))
    data = response.provider_data
    labels = f"{response.request_id} {response.model} {response.finish_detail}"
    if response.citations or hide(labels) != labels:
        response = _masked_labels(response, hide)
    if content is response.content and not response.tool_calls and data is None:
        return response
    if data is not None and secrets.realistic:
        data = from_json(hide(to_json(data).decode()))
    calls = tuple(
        ToolCall(hide(call.id), hide(call.name), hide(call.arguments)) for call in response.tool_calls
    )
    return replace(response, content=content, tool_calls=calls, provider_data=data)


def _masked_labels(response: ModelResponse, hide: Callable[[str], str]) -> ModelResponse:
    labels = {name: getattr(response, name) for name in ("request_id", "model", "finish_detail")}
    changed: dict[str, Any] = {
        name: hide(text) for name, text in labels.items() if text and hide(text) != text
    }
    if response.citations:
        changed["citations"] = tuple(
            Citation(*(part and hide(part) for part in (each.url, each.title, each.text)))
            for each in response.citations
        )
    return replace(response, **changed) if changed else response

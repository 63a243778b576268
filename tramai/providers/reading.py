"""From a 200's bytes to text pieces and a `ModelResponse`, in any format."""

from dataclasses import replace

from pydantic_core import from_json, to_json

from tramai.core.errors import ProviderError
from tramai.core.messages import ModelResponse, ToolCall
from tramai.core.protocols.provider import CountedPiece
from tramai.providers.failures import from_payload, unreadable
from tramai.providers.http.transport import MAX_BODY, MAX_STREAM, too_large
from tramai.providers.secrets import SecretFilter, Secrets
from tramai.providers.think import ThinkFilter, strip_think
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

    def __init__(self, wire: Format, secrets: Secrets) -> None:
        self.over = False
        self.failure: ProviderError | None = None
        self.assembler = wire.assembler()
        self._wire = wire
        self._secrets = secrets
        self._events = wire.framing()
        self._think = ThinkFilter()
        self._secret = SecretFilter(secrets)
        self._shown: list[str] = []
        self._size = 0
        self._body: bytearray | None = bytearray()  # until an event shows that this is a stream

    def feed(self, chunk: bytes) -> str:
        """The text that `chunk` adds. A failure waits for `finish`, so that the text before it is given."""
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

    def _take(self, events: list[bytes]) -> str:
        pieces, assembler = [], self.assembler
        try:
            for event in events:
                pieces.append("" + assembler.feed(event))  # a piece that is no str raises here
                if assembler.ended:
                    break
        except ProviderError as error:
            self.failure = error
        except _WRONG_SHAPE:
            self.failure = unreadable(f"An event of the stream is not in the {self._wire.name} format", event)
        self.over = assembler.ended or self.failure is not None
        text = self._secret.feed(self._think.feed("".join(pieces)))
        is_early = not self._shown
        if text:
            self._shown.append(text)
        if is_early and (usage := assembler.usage()) is not None:  # Anthropic counts the input at the start
            counted = CountedPiece(text)
            counted.usage = usage
            return counted
        return text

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
                response = _cleaned(self.assembler.result(), self._secrets)
            except _WRONG_SHAPE:
                raise unreadable(f"The stream is not in the {self._wire.name} format") from None
        if response.finish_reason == "refusal":
            return "", response
        if response.content.startswith(shown):
            return response.content[len(shown) :], response
        if response.content.split() != shown.split():
            raise unreadable("The stream's pieces do not add up to its final text")
        return "", replace(response, content=shown)


def _cleaned(response: ModelResponse, secrets: Secrets) -> ModelResponse:
    hide = secrets.hide_in_reply
    content = hide(strip_think(response.content))
    data = response.provider_data
    if content is response.content and not response.tool_calls and data is None:
        return response
    if data is not None and secrets.realistic:
        data = from_json(hide(to_json(data).decode()))
    calls = tuple(
        ToolCall(hide(call.id), hide(call.name), hide(call.arguments)) for call in response.tool_calls
    )
    return replace(response, content=content, tool_calls=calls, provider_data=data)

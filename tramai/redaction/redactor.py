"""The interceptor that keeps a pattern out of what is sent, returned and stored."""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterable, Sequence
from dataclasses import replace

from tramai.concurrency.bounded_threads import LONG_TEXT, off_the_loop
from tramai.core.checks import check_number
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Attachment, Citation, Message, ModelResponse, ToolCall
from tramai.core.plugins import CallContext
from tramai.redaction.editor import Editor


class Redactor:
    """An interceptor that keeps a pattern out of what is sent, returned, observed and stored.

        TramaiEngine(interceptors=[Redactor(r"[0-9]{16}", "[card]")])

    Args:
        pattern: A regular expression. Images and PDFs are not searched.
        replacement: The literal text that takes each match's place.
        max_length: The longest match that cannot slip through a stream, which runs that far behind.

    Raises:
        ConfigurationError: `pattern` is not valid or matches the empty string, or `replacement` is no text.
    """

    _scans_text = True  # so the engine gives it a thread where the text is long

    def __init__(self, pattern: str | re.Pattern[str], replacement: str, max_length: int = 256) -> None:
        self._pattern = _compiled(pattern)
        if not isinstance(replacement, str):
            raise ConfigurationError(f'replacement must be text, such as "[hidden]", not {replacement!r}.')
        check_number("max_length", max_length, whole=True)
        self._replacement, self._max_length = replacement, max_length
        self.cache_key = json.dumps([self._pattern.pattern, self._pattern.flags, replacement])

    def intercept_request(self, context: CallContext, messages: Sequence[Message]) -> list[Message]:
        """`messages` without the pattern in text, tool calls and text documents. `context` is unused."""
        return [
            replace(
                message,
                content=self._text(message.content),
                tool_calls=tuple(map(self._call, message.tool_calls)),
                attachments=tuple(map(self._attachment, message.attachments)),
            )
            for message in messages
        ]

    def intercept_response(self, context: CallContext, response: ModelResponse) -> ModelResponse:
        """`response` without the pattern. `context` is unused."""
        calls = tuple(map(self._call, response.tool_calls))
        citations = tuple(
            Citation(*(part and self._text(part) for part in (each.url, each.title, each.text)))
            for each in response.citations
        )
        detail = response.finish_detail
        if response.finish_reason == "refusal" and detail:  # The vendor's explanation may quote the prompt.
            detail = self._text(detail)
        content = self._text(response.content)
        return replace(response, content=content, tool_calls=calls, citations=citations, finish_detail=detail)

    async def intercept_stream(self, context: CallContext, pieces: AsyncIterable[str]) -> AsyncGenerator[str]:
        """`pieces` without the pattern, also where a match spans several. `context` is unused."""
        editor = self._editor()
        async for piece in pieces:
            if (
                text := editor.feed(piece)
                if len(piece) < LONG_TEXT
                else await off_the_loop(editor.feed, piece)
            ):
                yield text
        if text := editor.feed("", final=True):
            yield text

    def _editor(self, is_json: bool = False) -> Editor:
        return Editor(self._pattern, self._replacement, self._max_length, is_json)

    def _text(self, text: str, is_json: bool = False) -> str:
        return self._editor(is_json).feed(text, final=True)

    def _call(self, call: ToolCall) -> ToolCall:
        try:
            json.loads(call.arguments, parse_int=str)
        except (ValueError, RecursionError):
            return replace(call, arguments=self._text(call.arguments))
        return replace(call, arguments=self._text(call.arguments, is_json=True))

    def _attachment(self, attachment: Attachment) -> Attachment:
        data, name = attachment.data, attachment.name
        if data and (attachment.media_type or "").startswith(("text/", "application/json")):
            text = self._text(data.decode(errors="surrogateescape")) or " "  # a document cannot be empty
            data = text.encode(errors="surrogateescape")
        return replace(attachment, data=data, name=name and self._text(name))


def _compiled(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    # These errors do not quote the pattern, which may spell a secret.
    if not isinstance(pattern.pattern if isinstance(pattern, re.Pattern) else pattern, str):
        raise ConfigurationError("pattern must be a regular expression for text: a str, or one compiled.")
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ConfigurationError(
            f"pattern is not a valid regular expression: {error}. To match text as it is, use re.escape()."
        ) from None
    # The second probe is for patterns such as `\b\d*`, which match nothing only next to something.
    if any(not match[0] for probe in ("", "a A 0 _ .\n") for match in compiled.finditer(probe)):
        raise ConfigurationError(
            "pattern matches the empty string. Make it need at least one character, as with + in place of *."
        )
    return compiled

"""The three wire formats. Nothing here does I/O."""

from tramai.providers.wire import (
    chat_reply,
    chat_request,
    messages_reply,
    messages_request,
    responses_reply,
    responses_request,
)
from tramai.providers.wire.common import Format

FORMATS = {
    "chat": Format(
        name="Chat Completions",
        path=lambda *_: "/chat/completions",
        stream_fields={"stream": True, "stream_options": {"include_usage": True}},
        write=chat_request.write,
        read=chat_reply.read,
        assembler=chat_reply.ChatAssembler,
    ),
    "responses": Format(
        name="Responses",
        path=lambda *_: "/responses",
        write=responses_request.write,
        read=responses_reply.read,
        assembler=responses_reply.ResponsesAssembler,
    ),
    "messages": Format(
        name="Messages",
        path=lambda *_: "/messages",
        headers={"anthropic-version": "2026-10-21"},
        write=messages_request.write,
        read=messages_reply.read,
        assembler=messages_reply.MessagesAssembler,
    ),
}

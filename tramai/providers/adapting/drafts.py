"""From a request to what is sent: the choice of a format, and the body with the user's `extra_body`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from tramai.core.attachments import Image
from tramai.core.errors import ConfigurationError
from tramai.core.messages import ModelRequest
from tramai.providers.adapting.optional_fields import Draft, Remedy
from tramai.providers.catalog import Vendor
from tramai.providers.wire import FORMATS
from tramai.providers.wire.common import Json, objects, words
from tramai.providers.wire.history import is_text
from tramai.providers.wire.reasoning import openai_reasons

# A deployment may have any name, so the server's refusal also moves a request.
TO_RESPONSES = Remedy(
    "tools in Chat Completions",
    r"function tools.*not supported|/responses|responses api",
    lambda draft: draft._replace(wire=FORMATS["responses"]),
    lambda request: (bool(request.tools), request.reasoning),
)


def needs_responses(request: ModelRequest, vendor: Vendor) -> bool:
    """Whether Azure's Chat Completions is known to refuse the request."""
    if request.tools and re.match("gpt-[6-9]", request.model) and openai_reasons(request, vendor):
        return True
    added = objects((request.extra_body or {}).get("tools"))
    if any(tool.get("type") not in ("function", "custom") for tool in added):  # the vendor's own
        return True
    attachments = (each for message in request.messages for each in message.attachments)
    return any(not (isinstance(each, Image) or is_text(each)) for each in attachments)


def body_of(draft: Draft) -> Json:
    body = draft.wire.write(draft.request, draft.vendor)
    if draft.stream:
        body.update(draft.wire.stream_fields)
        if not draft.vendor.stream_options:
            body.pop("stream_options", None)
    return with_extra_body(body, draft.request)


def with_extra_body(body: Json, request: ModelRequest) -> Json:
    """Its fields replace ours. Two objects are merged, and its tools join ours but for those of one name."""
    for name, value in (request.extra_body or {}).items():
        if name == "stream":
            raise ConfigurationError('Remove "stream" from extra_body: the return type decides that.')
        ours = body.get(name)
        if name == "tools":
            value = _joined(ours, value)
        elif name == "toolConfig" and ours and isinstance(value, Mapping) and "tools" in value:  # Converse's
            value = {**value, "tools": _joined(ours["tools"], value["tools"])}
        body[name] = {**ours, **value} if isinstance(ours, dict) and isinstance(value, Mapping) else value
    return body


def _joined(ours: Any, theirs: Any) -> Any:
    if not isinstance(ours, list) or not isinstance(theirs, list | tuple):
        return theirs
    if our_functions := _declarations(ours):  # Gemini's, which all stand in one entry
        others = [tool for tool in theirs if not _declarations([tool])]
        return [{"functionDeclarations": _joined(our_functions, _declarations(theirs))}, *others]
    names = {_tool_name(tool) for tool in theirs} - {None}
    return [*(tool for tool in ours if _tool_name(tool) not in names), *theirs]


def _declarations(tools: Iterable[Any]) -> list[Any]:
    return [
        declaration
        for tool in tools
        if isinstance(tool, Mapping)
        for declaration in tool.get("functionDeclarations") or tool.get("function_declarations") or ()
    ]


def _tool_name(tool: Any) -> str | None:
    if not isinstance(tool, Mapping):
        return None
    return words(tool.get("name")) or _tool_name(tool.get("function") or tool.get("toolSpec"))

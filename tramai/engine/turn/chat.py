"""The request for one route."""

from collections.abc import Sequence
from dataclasses import replace

from tramai.core.messages import Message, ModelRequest
from tramai.engine.call import Call
from tramai.engine.routes.route import Route


def build_request(call: Call, route: Route, messages: Sequence[Message]) -> ModelRequest:
    binding, host = call.binding, route.host
    settings = binding.settings
    sent = [
        message
        if message.provider_data is None or message.route == route.name
        else replace(message, provider_data=None)
        for message in messages
    ]
    if binding.output.schema is not None:
        mode = host.schema_mode(route.model, bool(call.tools)) if host.schema_mode else None
        call.shape = binding.output.shape(mode)
    if instruction := call.shape.instruction:
        # Some servers refuse a second system message.
        if sent and sent[0].role == "system":
            instruction = f"{sent.pop(0).content}\n\n{instruction}"
        sent.insert(0, Message("system", instruction))
    return ModelRequest(
        route.model,
        sent,
        temperature=settings.temperature,
        max_tokens=settings.max_tokens,
        tools=call.tools,
        output_schema=call.shape.schema,
        extra_body=settings.extra_body.get(host.name) if settings.extra_body else None,
    )

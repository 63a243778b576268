"""The first request of a call, worked out as for a real one and never sent."""

from dataclasses import dataclass, replace
from typing import Any

from tramai.core.messages import Message, neutral
from tramai.core.tokens import request_tokens, text_tokens
from tramai.engine import steps
from tramai.engine.call import Call
from tramai.engine.embedding.answer import intercepted
from tramai.engine.embedding.tiers import as_the_model_gets_it
from tramai.engine.embedding.work import embedding_request, parts
from tramai.engine.routes.route import Route
from tramai.engine.turn.chat import build_request
from tramai.engine.turn.tools.offer import offered_tools
from tramai.providers.base import HttpProvider


@dataclass(frozen=True)
class Preview:
    """What `engine.preview` gives.

    Attributes:
        route: The first of the call's routes, as "provider:model".
        messages: As the model would see them: after the interceptors, with history and any schema.
        body: The JSON body, with no key in it. It is `None` for a provider that does not use HTTP.
        estimated_tokens: Of the input.
    """

    route: str
    messages: list[Message]
    body: dict[str, Any] | None
    estimated_tokens: int


async def first_request(call: Call) -> Preview:
    call, route = replace(call, record=None), call.binding.routes[0]  # a flow's step must not count it
    if call.binding.operation.returns.embeds:
        return await _of_embeddings(call, route)
    turn = await steps.begin(await as_the_model_gets_it(call))
    _, tools = await offered_tools(call)
    request, _ = build_request(call.binding, route, turn.messages, tools)
    provider, body = route.host.provider, None
    if isinstance(provider, HttpProvider):
        body = provider._first_body(request, stream=call.events is not None)
    return Preview(route.name, [neutral(each) for each in request.messages], body, request_tokens(request))


async def _of_embeddings(call: Call, route: Route) -> Preview:
    texts = await intercepted(call, (each.content for each in call.prompt))
    first = next(parts(texts, call.binding.routes), [])
    request, provider = embedding_request(route, first, call.binding.settings.extra_body), route.host.provider
    body = provider._embedding_body(request) if isinstance(provider, HttpProvider) else None
    return Preview(route.name, list(request.messages), body, sum(map(text_tokens, first)))

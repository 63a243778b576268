"""A vendor at its real address, answered by a mock, so that its habits apply and no socket is opened."""

import contextlib
import json
from dataclasses import dataclass, field

import httpx

from tests.support.server import Reply, Request, answer
from tests.support.services import Desk
from tramai import TramaiEngine
from tramai.providers import AnthropicProvider, OpenAIProvider

URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "azure": "https://example.openai.azure.com",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai",
    "deepseek": "https://api.deepseek.com",
    "groq": "https://api.groq.com/openai/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "mistral": "https://api.mistral.ai/v1",
    "compatible": "http://127.0.0.1/v1",
}


@dataclass
class Vendor:
    """`replies` are as for `Server`. The last one is given again and again."""

    name: str
    replies: list = field(default_factory=lambda: ["ok"])
    options: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)

    def __post_init__(self):
        kind = AnthropicProvider if self.name == "anthropic" else OpenAIProvider
        client = httpx.AsyncClient(transport=httpx.MockTransport(self._answer), trust_env=False)
        self.provider = kind(base_url=URLS[self.name], api_key="unused", client=client, **self.options)

    @property
    def bodies(self):
        return [request.json for request in self.requests]

    @contextlib.asynccontextmanager
    async def desk(self, model="m", service=Desk, **options):
        async with TramaiEngine(self.provider, model=model, **options) as engine:
            yield engine.create(service)

    def _answer(self, sent):
        request = Request(sent.method, sent.url.path, dict(sent.headers), sent.content)
        if request.method != "POST":
            return httpx.Response(404)
        reply = self.replies[min(len(self.requests), len(self.replies) - 1)]
        self.requests.append(request)
        reply = reply(request) if callable(reply) else reply
        reply = reply if isinstance(reply, Reply) else answer(request, reply)

        async def parts():
            for part in reply.parts or [json.dumps(reply.body).encode()]:
                yield part

        return httpx.Response(reply.status, content=parts(), headers=reply.headers)


def with_fields(reply, **fields):
    """`reply` with more in its body. An object is merged with the one that it has."""
    for name, value in fields.items():
        reply.body[name] = {**(reply.body.get(name) or {}), **value} if isinstance(value, dict) else value
    return reply

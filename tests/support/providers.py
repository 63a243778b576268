"""Calling a provider without an engine."""

import contextlib
import json
from pathlib import Path

import httpx
import pytest

from tramai import Message, ModelRequest
from tramai.providers import AnthropicProvider, OpenAIProvider

KEY = "sk-test-4f9a8b7c6d5e/4f3a2b1c+0d9e8f7a"
RECORDINGS = Path(__file__).parents[2].parent / "shared" / "wire"

each_api = pytest.mark.parametrize("api", ["chat", "responses", "messages"])
plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def recorded(api):
    if not RECORDINGS.is_dir():
        pytest.skip("the recorded replies are not beside the repository")
    return [json.loads(line) for line in (RECORDINGS / f"{api}.jsonl").read_bytes().splitlines()]


def provider_for(api, url, **options):
    options = {"api_key": KEY, "base_url": url, **options}
    return AnthropicProvider(**options) if api == "messages" else OpenAIProvider(api=api, **options)


def request(*messages, model="m", **settings):
    return ModelRequest(model, messages or [Message("user", "Hi")], **settings)


async def ask(provider, *messages, stream=False, **settings):
    """The response. A stream's pieces must add up to it."""
    if not stream:
        return await provider.complete(request(*messages, **settings))
    *pieces, response = [piece async for piece in provider.stream(request(*messages, **settings))]
    assert "".join(pieces) == response.content or response.finish_reason == "refusal"
    return response


@contextlib.asynccontextmanager
async def served_in_chunks(api, chunks, status=200):
    """A provider whose reply comes in exactly these reads, which a socket would not promise."""

    async def body():
        for chunk in chunks:
            yield chunk

    transport = httpx.MockTransport(lambda _: httpx.Response(status, content=body()))
    async with httpx.AsyncClient(transport=transport, trust_env=False) as client:
        yield provider_for(api, "http://127.0.0.1", client=client)

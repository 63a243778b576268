"""`client=`: the user's httpx client, or an official SDK's, against a loopback server."""

import base64
import json
import struct
import zlib

import anthropic
import httpx
import openai
import pytest

from tests.support.providers import KEY, ask, plain_and_streamed, request
from tests.support.server import (
    DROP,
    HANG,
    Reply,
    Server,
    answer,
    chat_stream,
    error,
    messages,
    messages_stream,
)
from tramai import ConfigurationError, ProviderError
from tramai.providers import AnthropicProvider, OpenAIProvider

CLIENTS = {
    "httpx": lambda url: httpx.AsyncClient(
        base_url=url, headers={"authorization": f"Bearer {KEY}"}, trust_env=False
    ),
    "openai": lambda url: openai.AsyncOpenAI(base_url=url, api_key=KEY),
    "azure": lambda url: openai.AsyncAzureOpenAI(azure_endpoint=url, api_key=KEY, api_version="2024-10-21"),
    "anthropic": lambda url: anthropic.AsyncAnthropic(base_url=url, api_key=KEY),
    "bedrock": lambda url: anthropic.AsyncAnthropicBedrock(
        base_url=url,
        aws_region="us-east-1",
        aws_access_key="id",
        aws_secret_key="secret",
        aws_session_token=KEY,
    ),
    "vertex": lambda url: anthropic.AsyncAnthropicVertex(
        base_url=url, region="r", project_id="p", access_token=KEY
    ),
}
PATHS = {
    "httpx": "/chat/completions",
    "openai": "/chat/completions",
    "azure": "/openai/deployments/m/chat/completions?api-version=2024-10-21",
    "anthropic": "/v1/messages",
    "bedrock": "/model/m/invoke",
    "vertex": "/projects/p/locations/r/publishers/anthropic/models/m:",
}
each_client = pytest.mark.parametrize("kind", CLIENTS)


@pytest.fixture(autouse=True)
def nothing_but_loopback(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def provider_on(kind, client):
    return (OpenAIProvider if kind in ("httpx", "openai", "azure") else AnthropicProvider)(client=client)


def frame(event):
    """One event in Amazon's binary framing."""
    fields = {b":message-type": b"event", b":event-type": b"chunk", b":content-type": b"application/json"}
    head = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in fields.items())
    body = json.dumps({"bytes": base64.b64encode(event.partition(b"data: ")[2].strip()).decode()}).encode()
    data = struct.pack(">II", 16 + len(head) + len(body), len(head))
    data += struct.pack(">I", zlib.crc32(data)) + head + body
    return data + struct.pack(">I", zlib.crc32(data))


def bedrock_stream(frames):
    return Reply(parts=frames, headers={"content-type": "application/vnd.amazon.eventstream"})


def cloud(request):
    if request.path.endswith("invoke-with-response-stream"):
        return bedrock_stream([frame(event) for event in messages_stream("Hi").parts])
    if "/model" in request.path:
        return messages_stream("Hi") if request.json.get("stream") else messages("Hi")
    return answer(request, "Hi")


@each_client
@plain_and_streamed
async def test_a_client_signs_and_sends_the_request_and_stays_open(kind, stream):
    with Server(cloud) as server:
        async with CLIENTS[kind](server.url) as client:
            provider = provider_on(kind, client)
            for _ in range(2):
                assert (await ask(provider, stream=stream)).content == "Hi"
                await provider.aclose()
    assert PATHS[kind] in server.requests[0].path
    assert KEY in str(server.requests[0].headers)
    assert server.accepted == 1


@each_client
async def test_a_client_neither_retries_nor_redirects_nor_shows_its_key(kind):
    replies = [
        error(429, KEY, headers={"retry-after": "3"}),
        DROP,
        Reply(status=307, headers={"location": "/x"}),
    ]
    with Server(replies) as server:
        async with CLIENTS[kind](server.url) as client:
            for expected in [(429, True, 3), (None, True, None), (307, False, None)]:
                with pytest.raises(ProviderError) as caught:
                    await ask(provider_on(kind, client))
                assert (caught.value.status, caught.value.retryable, caught.value.retry_after) == expected
                assert KEY not in str(caught.value)
                assert caught.value.__context__ is None
    assert len(server.requests) == 3


@pytest.mark.parametrize("kind", ["httpx", "openai"])
async def test_closing_a_stream_frees_the_clients_connection(kind):
    with Server(chat_stream(["Hi", HANG])) as server:
        async with CLIENTS[kind](server.url) as client:
            stream = provider_on(kind, client).stream(request())
            assert await anext(stream) == "Hi"
            await stream.aclose()
            await server.until(lambda: server.connections == 0)


async def test_a_damaged_bedrock_frame_is_retryable():
    with Server(bedrock_stream([frame(messages_stream().parts[0])[:-4] + b"oops"])) as server:
        async with CLIENTS["bedrock"](server.url) as client:
            with pytest.raises(ProviderError, match="damaged") as caught:
                await ask(AnthropicProvider(client=client), stream=True)
    assert caught.value.retryable


async def test_a_clients_malformed_key_is_not_shown():
    with Server() as server:
        async with openai.AsyncOpenAI(base_url=server.url, api_key=f"{KEY}\nx") as client:
            with pytest.raises(ProviderError) as caught:
                await ask(OpenAIProvider(client=client))
    assert KEY not in str(caught.value)
    assert not caught.value.retryable


async def test_the_wrong_client_is_refused():
    async with openai.AsyncOpenAI(api_key=KEY) as client:
        with pytest.raises(ConfigurationError, match="of the anthropic package"):
            AnthropicProvider(client=client)
        with pytest.raises(ConfigurationError, match="not beside it"):
            OpenAIProvider(client=client, api_key=KEY)
    with httpx.Client() as client, pytest.raises(ConfigurationError, match="AsyncClient"):
        OpenAIProvider(client=client)


async def test_a_token_that_the_sdk_fetched_is_not_shown():
    token = "eyJhbGciOiJSUzI1NiJ9.eyJhdWQiOiJ0ZXN0In0.c2lnbmF0dXJl"
    with Server(lambda got: error(401, got.headers["authorization"])) as server:
        options = {"azure_endpoint": server.url, "api_version": "1", "azure_ad_token_provider": lambda: token}
        async with openai.AsyncAzureOpenAI(**options) as client:
            with pytest.raises(ProviderError, match=r"Bearer \[redacted\]$"):
                await ask(OpenAIProvider(client=client))

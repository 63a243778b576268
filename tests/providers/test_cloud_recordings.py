"""Real replies of Gemini and Bedrock, recorded by the pydantic-ai project."""

import base64
import contextlib
import json
import random

import httpx
import pytest

from tests.support.providers import KEY, ask, recorded, request
from tramai import ProviderError, Reasoning
from tramai.providers import BedrockProvider, GoogleProvider

each_cloud = pytest.mark.parametrize("api", ["gemini", "bedrock"])


def body_of(case):
    return base64.b64decode(case["body_base64"]) if "body_base64" in case else case["body"].encode()


@contextlib.asynccontextmanager
async def serving(api):
    """A provider, and a function that sets the reads of its next reply."""
    reply = {}

    async def body():
        for chunk in reply["chunks"]:
            yield chunk

    transport = httpx.MockTransport(lambda _: httpx.Response(reply["status"], content=body()))
    async with httpx.AsyncClient(transport=transport, trust_env=False) as client:
        kind = GoogleProvider if api == "gemini" else BedrockProvider
        provider = kind(api_key=KEY, base_url="http://127.0.0.1", client=client)
        yield provider, lambda chunks, status=200: reply.update(chunks=chunks, status=status)


async def outcome(provider, case):
    try:
        response = await ask(provider, stream=case["stream"])
    except ProviderError as error:
        found = {"error": "provider", "retryable": error.retryable}
    else:
        found = {
            "text": response.content.strip(),
            "tool_calls": [
                {"name": c.name, "arguments": json.loads(c.arguments)} for c in response.tool_calls
            ],
            "finish": response.finish_reason,
            "input_tokens": response.usage and response.usage.input_tokens,
            "output_tokens": response.usage and response.usage.output_tokens,
        }
    return {name: None if wanted is None else found.get(name) for name, wanted in case["expect"].items()}


@each_cloud
@pytest.mark.parametrize("longest", [23, 100_000])
async def test_every_recorded_reply_is_read_right_however_its_bytes_are_split(api, longest):
    generator = random.Random(longest)
    async with serving(api) as (provider, serve):
        for case in recorded(api):
            body, chunks, start = body_of(case), [], 0
            while start < len(body):
                chunks.append(body[start : (start := start + generator.randint(1, longest))])
            serve(chunks, case["status"])
            assert await outcome(provider, case) == case["expect"], case["id"]


@each_cloud
@pytest.mark.parametrize("stream", [False, True])
async def test_a_reply_that_is_cut_at_any_byte_gives_no_answer(api, stream):
    cases = [case for case in recorded(api) if case["stream"] is stream and case["status"] == 200]
    body = min(map(body_of, cases), key=len)
    async with serving(api) as (provider, serve):
        for end in range(len(body.rstrip() if api == "gemini" else body)):
            serve([body[:end]])
            with pytest.raises(ProviderError):
                await ask(provider, stream=stream)


async def test_geminis_sources_are_citations():
    cases = [case for case in recorded("gemini") if '"groundingChunks"' in case["body"]]
    async with serving("gemini") as (provider, serve):
        for case in cases:
            serve([body_of(case)])
            cited = (await ask(provider, stream=case["stream"])).citations
            assert cited and all(each.url or each.text for each in cited), case["id"]
    assert len(cases) > 5


@each_cloud
async def test_streamed_reasoning_is_given_apart_from_the_text(api):
    mark, shown = b'"thought"' if api == "gemini" else b'"reasoningContent":{"text"', 0
    async with serving(api) as (provider, serve):
        for case in recorded(api):
            if case["stream"] and case["status"] == 200:
                serve([body_of(case)])
                pieces = [piece async for piece in provider.stream(request(show_reasoning=True))]
                has_reasoning = any(isinstance(piece, Reasoning) for piece in pieces)
                assert has_reasoning == (mark in body_of(case)), case["id"]
                shown += pieces[-1].content.strip() == case["expect"]["text"]
    assert shown

"""Real vendors' replies, recorded by the pydantic-ai project."""

import json
import random

import pytest

from tests.support.providers import ask, provider_for, recorded, served_in_chunks
from tests.support.server import Reply, Server
from tramai import ProviderError

APIS = ["chat", "responses", "messages"]


async def outcome(provider, case):
    try:
        response = await ask(provider, stream=case["stream"])
    except ProviderError as error:
        return {"error": "provider"} | (
            {"retryable": error.retryable} if "retryable" in case["expect"] else {}
        )
    return {
        "text": response.content.strip(),
        "tool_calls": [{"name": c.name, "arguments": json.loads(c.arguments)} for c in response.tool_calls],
        "finish": response.finish_reason,
        "input_tokens": response.usage.input_tokens,
        "output_tokens": response.usage.output_tokens,
    }


@pytest.mark.parametrize("api", APIS)
async def test_every_recorded_reply_is_read_right_over_a_socket(api):
    cases = recorded(api)
    replies = [Reply(c["body"], c["status"], {"content-type": c["content_type"]}) for c in cases]
    with Server(replies) as server:
        provider = provider_for(api, server.url)
        assert {c["id"]: await outcome(provider, c) for c in cases} == {c["id"]: c["expect"] for c in cases}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("longest", [1, 7, 900])
async def test_recorded_replies_are_read_right_however_their_bytes_are_split(api, longest):
    generator = random.Random(longest)
    for case in recorded(api):
        body, chunks, start = case["body"].encode(), [], 0
        while start < len(body):
            chunks.append(body[start : (start := start + generator.randint(1, longest))])
        async with served_in_chunks(api, chunks, case["status"]) as provider:
            assert await outcome(provider, case) == case["expect"], case["id"]


@pytest.mark.parametrize("api", APIS)
async def test_no_recorded_stream_gives_an_answer_once_it_is_cut_short(api):
    generator = random.Random(0)
    for case in recorded(api):
        body = case["body"].encode().rstrip()
        for end in [len(body) - 1, *generator.sample(range(len(body)), 8)] if case["stream"] else ():
            async with served_in_chunks(api, [body[:end]]) as provider:
                with pytest.raises(ProviderError):
                    await ask(provider, stream=True)

"""The vendors that are a row of data, and are reached by their prefix alone."""

import httpx
import pytest
import respx

from tests.support.providers import KEY, ask
from tests.support.server import Server, chat
from tramai import ConfigurationError, Message, ToolCall
from tramai.providers import OpenAIProvider
from tramai.providers.vendors import from_environment, maker

HOSTED = [
    ("mistral", "MISTRAL_API_KEY", "https://api.mistral.ai/v1"),
    ("xai", "XAI_API_KEY", "https://api.x.ai/v1"),
    ("together", "TOGETHER_API_KEY", "https://api.together.xyz/v1"),
    ("fireworks", "FIREWORKS_API_KEY", "https://api.fireworks.ai/inference/v1"),
    ("cerebras", "CEREBRAS_API_KEY", "https://api.cerebras.ai/v1"),
    ("huggingface", "HF_TOKEN", "https://router.huggingface.co/v1"),
]


@pytest.mark.parametrize(("prefix", "variable", "url"), HOSTED)
async def test_a_prefix_has_its_address_and_its_key_and_a_bare_url_has_neither(
    prefix, variable, url, monkeypatch
):
    monkeypatch.delenv(variable, raising=False)
    with pytest.raises(ConfigurationError, match=variable):
        from_environment(prefix).check("m")
    monkeypatch.setenv(variable, KEY)
    providers = from_environment(prefix), OpenAIProvider(base_url=url)
    with respx.mock(using="httpx") as mock:
        route = mock.post(f"{url}/chat/completions").mock(
            return_value=httpx.Response(200, json=chat("ok").body)
        )
        for provider in providers:
            await ask(provider)
            await provider.aclose()
    assert [each.request.headers.get("authorization") for each in route.calls] == [f"Bearer {KEY}", None]
    assert [each.name for each in providers] == [prefix, "openai"]


@pytest.mark.parametrize(
    ("prefix", "variable"), [("lmstudio", "LM_STUDIO_API_BASE"), ("vllm", "VLLM_BASE_URL")]
)
async def test_a_server_of_ones_own_needs_no_key(prefix, variable, monkeypatch):
    with Server() as server:
        monkeypatch.setenv(variable, server.url)
        provider = from_environment(prefix)
        assert (await ask(provider)).content == "ok"
        await provider.aclose()
    assert server.requests[0].path == "/v1/chat/completions"


async def test_mistral_gets_call_ids_of_nine_characters_and_no_stream_options():
    turn = [
        Message("user", "Hi"),
        Message("assistant", "", tool_calls=[ToolCall("toolu_01-long", "look", "{}")]),
        Message("tool", "seen", tool_call_id="toolu_01-long"),
    ]
    with Server() as server:
        provider = maker("mistral")(base_url=server.url, api_key=KEY)
        await ask(provider, *turn, stream=True)
        await provider.aclose()
    body = server.requests[0].json
    id = body["messages"][2]["tool_call_id"]
    assert (len(id), id.isalnum(), body["messages"][1]["tool_calls"][0]["id"]) == (9, True, id)
    assert "stream_options" not in body

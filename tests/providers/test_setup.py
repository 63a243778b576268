"""Addresses, keys and vendors, from arguments and the environment. No request leaves the process."""

import os

import httpx
import pytest
import respx

from tests.support.providers import KEY, ask
from tests.support.server import chat, messages, responses
from tramai import ConfigurationError
from tramai.core.protocols.provider import SchemaMode
from tramai.providers import AnthropicProvider, OllamaProvider, OpenAIProvider
from tramai.providers.vendors import PREFIXES, from_environment


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().startswith((*PREFIXES, "google")):
            monkeypatch.delenv(name)


async def seen(provider):
    body = chat("ok").body | responses("ok").body | messages("ok").body
    with respx.mock(using="httpx") as mock:
        route = mock.post().mock(return_value=httpx.Response(200, json=body))
        assert (await ask(provider)).content == "ok"
        return route.calls.last.request


@pytest.mark.parametrize(
    ("prefix", "variable", "url"),
    [
        ("openai", "OPENAI_API_KEY", "api.openai.com/v1/responses"),
        ("anthropic", "ANTHROPIC_API_KEY", "api.anthropic.com/v1/messages"),
        ("azure", "AZURE_OPENAI_API_KEY", "azure.example/openai/v1/chat/completions"),
        ("gemini", "GEMINI_API_KEY", "generativelanguage.googleapis.com/v1beta/openai/chat/completions"),
        ("deepseek", "DEEPSEEK_API_KEY", "api.deepseek.com/chat/completions"),
        ("groq", "GROQ_API_KEY", "api.groq.com/openai/v1/chat/completions"),
        ("openrouter", "OPENROUTER_API_KEY", "openrouter.ai/api/v1/chat/completions"),
    ],
)
async def test_a_prefix_is_set_up_from_its_variable_and_names_it_if_missing(
    prefix, variable, url, monkeypatch
):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://azure.example/")
    provider = from_environment(prefix)
    with pytest.raises(ConfigurationError, match=variable):
        provider.check("m")
    with pytest.raises(ConfigurationError, match=variable):
        await seen(provider)

    monkeypatch.setenv(variable, KEY)
    provider = from_environment(prefix)
    request = await seen(provider)
    assert (provider.name, request.url, request.headers["authorization"]) == (
        prefix,
        f"https://{url}",
        f"Bearer {KEY}",
    )


@pytest.mark.parametrize(
    "url", ["https://example.com/v1", "http://api.openai.com/v1", "https://api.openai.com.example"]
)
async def test_a_key_from_the_environment_goes_to_no_foreign_url(url, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, KEY)
    for provider in (OpenAIProvider(base_url=url), AnthropicProvider(base_url=url), OllamaProvider()):
        assert KEY not in str((await seen(provider)).headers.raw)


async def test_a_known_vendors_url_brings_its_row_and_its_own_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("GROQ_API_KEY", "groq-key")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://api.groq.com/openai/v1")
    for provider in (OpenAIProvider(), OpenAIProvider(base_url="https://api.groq.com/openai/v1/")):
        assert (provider.name, (await seen(provider)).headers["authorization"]) == ("groq", "Bearer groq-key")


async def test_a_gateway_named_by_the_environment_gets_its_key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://example.com/claude")
    request = await seen(AnthropicProvider())
    assert (request.url.path, request.headers["x-api-key"]) == ("/claude/v1/messages", KEY)
    assert request.headers["anthropic-version"] == "2026-10-21"


async def test_azures_dated_url_takes_the_key_in_its_own_header():
    url = "https://x.openai.azure.com/openai/deployments/d?api-version=2024-10-21"
    request = await seen(OpenAIProvider(api_key=KEY, base_url=url))
    assert (request.url, request.headers["api-key"]) == (url.replace("?", "/chat/completions?"), KEY)


@pytest.mark.parametrize("key", [f"{KEY}\n", f"{KEY} x", f"{KEY}é", KEY.encode()])
def test_a_key_that_cannot_be_sent_is_reported_but_not_shown(key):
    with pytest.raises(ConfigurationError, match="api_key cannot be sent") as caught:
        OpenAIProvider(api_key=key).check("m")
    assert KEY not in str(caught.value)


@pytest.mark.parametrize(
    ("host", "endpoint"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":9", "http://127.0.0.1:9/v1"),
        ("[::1]", "http://[::1]:11434/v1"),
        ("box:9", "http://box:9/v1"),
        ("https://box/v1/", "https://box/v1"),
    ],
)
def test_ollama_host_may_be_partial(host, endpoint, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert OllamaProvider().endpoint == endpoint


@pytest.mark.parametrize(
    ("options", "said"),
    [
        *[
            ({"base_url": url}, "not a valid URL")
            for url in ("", "host:80", "http://", "http://h:x", "http://[")
        ],
        ({"api": "completions"}, "api must be"),
        ({"max_concurrency": 0}, "above 0"),
        ({"client": object()}, "client must be"),
    ],
)
def test_a_bad_argument_is_refused_at_once(options, said):
    with pytest.raises(ConfigurationError, match=said):
        OpenAIProvider(**options)


@pytest.mark.parametrize(("prefix", "said"), [("azure", "AZURE_OPENAI_ENDPOINT"), ("opnai", "openai, azure")])
def test_a_prefix_that_cannot_be_set_up_says_why(prefix, said):
    with pytest.raises(ConfigurationError, match=said):
        from_environment(prefix)


def test_a_schema_is_enforced_only_where_that_is_known_to_work():
    assert OpenAIProvider().schema_mode("gpt-6-luna", True) == SchemaMode("openai")
    assert OpenAIProvider().schema_mode("ft:gpt-4.1-mini", False) is None
    assert AnthropicProvider().schema_mode("claude-sonnet-4-6", True) == SchemaMode("anthropic")
    assert AnthropicProvider().schema_mode("claude-sonnet-4-20250514", False) is None
    assert from_environment("groq").schema_mode("m", False) is None
    for provider, dialect in [
        (OllamaProvider(), "grammar"),
        (OpenAIProvider(base_url="http://box"), "openai"),
    ]:
        assert provider.schema_mode("m", False) == SchemaMode(dialect, in_prompt=True)
        assert provider.schema_mode("m", True) is None

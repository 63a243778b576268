import asyncio
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.programs import SMALL_MODEL, find_model, run_python
from tramai import ConfigurationError, ContextWindowError, Message, ModelRequest, ProviderError, ToolCall
from tramai.core.messages import OutputSchema, ToolSpec
from tramai.providers import LocalProvider


def ask(text="What is the capital of France?", *, max_tokens=12, **settings):
    return ModelRequest(
        SMALL_MODEL, [Message("user", text)], temperature=0, max_tokens=max_tokens, **settings
    )


@pytest.fixture(scope="module")
def provider():
    find_model()
    provider = LocalProvider(context_size=512)
    yield provider
    asyncio.run(provider.aclose())


async def server_of(provider):
    await provider.prepare(SMALL_MODEL)
    return provider._here().models[SMALL_MODEL].server


async def test_streams_pieces_and_then_the_whole_reply(provider):
    *pieces, whole = [piece async for piece in provider.stream(ask())]
    assert "Paris" in whole.content
    assert "".join(pieces) == whole.content
    assert whole.usage.output_tokens > 0


async def test_a_reply_that_fills_the_context_says_so(provider):
    endless = {"extra_body": {"ignore_eos": True}, "reasoning": "high", "show_reasoning": True}
    full = await provider.complete(ask("go " * 460, max_tokens=200, **endless))
    cut = await provider.complete(ask(max_tokens=2, **endless))
    assert (full.finish_detail, cut.finish_detail) == ("model_context_window_exceeded", None)
    with pytest.raises(ContextWindowError):
        await provider.complete(ask("go " * 600))


async def test_a_schema_is_enforced(provider):
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
    output = OutputSchema("answer", schema | {"additionalProperties": False}, native=True)
    reply = await provider.complete(ask(output_schema=output, max_tokens=40))
    assert json.loads(reply.content) == {"city": "Paris"}


async def test_the_model_sees_tools_and_their_results(provider):
    tools = [ToolSpec("weather", "The weather in a city.", {"type": "object", "properties": {}})]
    plain, offered = [await provider.complete(ask(tools=given, max_tokens=1)) for given in ([], tools)]
    assert offered.usage.input_tokens > plain.usage.input_tokens + 30
    messages = [
        Message("user", "What is the weather?"),
        Message("assistant", "", tool_calls=[ToolCall("1", "weather", "{}")]),
        Message("tool", "It is snowing.", tool_call_id="1"),
    ]
    reply = await provider.complete(ModelRequest(SMALL_MODEL, messages, tools=tools, max_tokens=8))
    assert reply.content


async def test_a_reply_that_never_ends_is_cut(provider, monkeypatch):
    monkeypatch.setattr("tramai.providers.local.provider._DEFAULT_MAX_TOKENS", 5)
    reply = await provider.complete(ask(max_tokens=None, extra_body={"ignore_eos": True}))
    assert (reply.finish_reason, reply.usage.output_tokens) == ("length", 5)


async def test_a_prompt_that_is_too_long_names_the_fix(provider):
    with pytest.raises(ProviderError, match=r"context size.*context_size=") as caught:
        await provider.complete(ask("word " * 600))
    assert not caught.value.retryable


async def test_a_huge_prompt_is_refused_before_any_model_is_loaded():
    request = ModelRequest("absent.gguf", [Message("user", "word " * 200_000)])
    with pytest.raises(ProviderError, match=r"1,000,000 characters.*context_size="):
        await LocalProvider().complete(request)


async def test_the_socket_is_on_loopback_behind_a_key(provider):
    server = await server_of(provider)
    assert server.url.startswith("http://127.0.0.1:")
    async with httpx.AsyncClient(trust_env=False) as client:
        assert (await client.post(f"{server.url}/chat/completions", json={})).status_code == 401


def test_threads_with_loops_of_their_own_share_one_model(provider):
    with ThreadPoolExecutor(16) as pool:
        replies = pool.map(lambda _: asyncio.run(provider.complete(ask(max_tokens=7))), range(16))
        assert all("Paris" in reply.content for reply in replies)


async def test_closing_frees_the_port_and_a_later_request_loads_again(provider):
    url = httpx.URL((await server_of(provider)).url)
    await provider.aclose()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((url.host, url.port))
    assert "Paris" in (await provider.complete(ask())).content


async def test_a_crashed_server_is_started_again(provider):
    process = (await server_of(provider))._process
    process.kill()
    process.wait()
    assert "Paris" in (await provider.complete(ask())).content


PRELUDE = """
import asyncio, os, sys, warnings
from tramai import Message, ModelRequest
from tramai.providers import LocalProvider
provider = LocalProvider(context_size=512)
request = ModelRequest(sys.argv[1], [Message("user", "What is the capital of France?")], max_tokens=8)
def ask():
    assert "Paris" in asyncio.run(provider.complete(request)).content
"""
SCRIPTS = {
    "never closed": "ask(); ask()",
    "closed at once": "asyncio.run(provider.prepare(sys.argv[1])); asyncio.run(provider.aclose())",
    "left while generating": """
import threading
endless = ModelRequest(request.model, request.messages, extra_body={"ignore_eos": True})
started = threading.Event()
async def read():
    async for _ in provider.stream(endless):
        started.set()
        await asyncio.Future()
threading.Thread(target=asyncio.run, args=[read()], daemon=True).start()
started.wait()
""",
    "forked": """
warnings.filterwarnings("ignore", ".*multi-threaded")  # Python's own, for any fork
ask()
for uses_model in (False, True):
    if os.fork() == 0:
        if uses_model:
            ask(); asyncio.run(provider.aclose()); ask()
        sys.exit()
    assert os.wait()[1] == 0
    ask()
""",
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_prints_nothing_and_exits_cleanly_with_no_network(script):
    find_model()
    done = run_python(PRELUDE + SCRIPTS[script], SMALL_MODEL, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_missing_file_is_named_before_any_request(tmp_path):
    with pytest.raises(ConfigurationError, match=r"no GGUF file at .*absent\.gguf"):
        LocalProvider().check(str(tmp_path / "absent.gguf"))


@pytest.mark.parametrize("name", ["gpt2", "llama3.2:1b", "owner/", "a/b/c", "model:a/b"])
def test_a_hub_name_needs_its_owner(name):
    with pytest.raises(ConfigurationError, match="owner/model"):
        LocalProvider().check(name)


@pytest.mark.parametrize("size", [0, 20, 3_000_000])
async def test_a_damaged_file_is_an_error(tmp_path, size):
    with find_model().open("rb") as file:
        (tmp_path / "cut.gguf").write_bytes(file.read(size))
    with pytest.raises(ConfigurationError, match=r"cannot load .*cut\.gguf"):
        await LocalProvider().prepare(str(tmp_path / "cut.gguf"))


@pytest.mark.parametrize("size", [0, -1, "8192", 2**40])
def test_an_impossible_context_size_is_refused(size):
    with pytest.raises(ConfigurationError, match="context_size"):
        LocalProvider(context_size=size)

"""The pool of connections, on real sockets."""

import asyncio
import ssl
import subprocess
import sys
import threading

import pytest
from aiohttp import web

from tests.support import server as build
from tests.support.programs import free_port
from tests.support.providers import ask, each_api, provider_for, request
from tests.support.server import DROP, HANG, Reply, Server, chat, chat_stream
from tramai import ConfigurationError, ProviderError


@each_api
async def test_one_connection_serves_calls_streams_and_errors(api):
    late_end = getattr(build, f"{api}_stream")(["Hi"])
    late_end.parts.append(0.005)
    with Server(["a", late_end, build.error(500), "b"]) as server:
        provider = provider_for(api, server.url)
        await ask(provider)
        await ask(provider, stream=True)
        with pytest.raises(ProviderError):
            await ask(provider)
        await ask(provider)
    assert server.accepted == 1


async def test_a_stream_that_is_closed_or_cancelled_frees_its_connection():
    with Server(chat_stream(["Hi", HANG])) as server:
        provider = provider_for("chat", server.url)
        stream = provider.stream(request())
        assert await anext(stream) == "Hi"
        await stream.aclose()
        await server.until(lambda: server.connections == 0)
        for streamed in (False, True):
            task = asyncio.create_task(ask(provider, stream=streamed))
            await server.until(lambda: server.in_flight == 1)
            task.cancel()
            await server.until(lambda: server.connections == server.in_flight == 0)


async def test_a_server_that_hangs_after_the_end_marker_does_not_hold_the_answer():
    with Server(Reply(parts=[*chat_stream(["Hi"]).parts, HANG])) as server:
        assert (await ask(provider_for("chat", server.url), stream=True)).content == "Hi"


async def test_one_read_gives_one_piece_and_any_read_is_a_sign_of_life():
    gate = threading.Event()
    with Server(Reply(parts=[": ping\n\n", gate, b"".join(chat_stream("abc").parts)])) as server:
        stream = provider_for("chat", server.url).stream(request())
        assert await anext(stream) == ""
        gate.set()
        assert [piece async for piece in stream][:-1] == ["abc"]


async def test_the_pool_does_not_limit_concurrency():
    gate = threading.Event()
    with Server(Reply(chat("Hi").body, before=gate)) as server:
        provider = provider_for("chat", server.url)
        calls = asyncio.gather(*(ask(provider) for _ in range(200)))
        await server.until(lambda: server.in_flight == 200, timeout=30)
        gate.set()
        assert {response.content for response in await calls} == {"Hi"}


async def test_a_dropped_connection_is_retryable_and_a_closed_provider_opens_again():
    with Server(["a", DROP, DROP, "b", "c"]) as server:
        provider = provider_for("chat", server.url)
        await ask(provider)
        with pytest.raises(ProviderError) as caught:
            await ask(provider)
        assert caught.value.retryable
        assert (len(server.requests), server.accepted) == (3, 2)  # once more, on a new connection
        await ask(provider)
        await provider.aclose()
        await server.until(lambda: server.connections == 0)
        assert (await ask(provider)).content == "c"


async def test_a_proxy_from_the_environment_is_used_except_for_loopback(monkeypatch):
    with Server("proxied") as proxy, Server("direct") as server:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert (await ask(provider_for("chat", server.url))).content == "direct"
        assert (await ask(provider_for("chat", "http://models.invalid"))).content == "proxied"


def test_a_script_with_several_loops_leaves_no_warning_and_imports_no_sdk():
    script = """
import asyncio, sys
from tramai import Message, ModelRequest
from tramai.providers import OpenAIProvider

provider = OpenAIProvider(base_url=sys.argv[1])
assert not {"httpx", "aiohttp"} & set(sys.modules)
for _ in range(3):
    assert asyncio.run(provider.complete(ModelRequest("m", [Message("user", "Hi")]))).content == "ok"
assert not {"openai", "anthropic"} & set(sys.modules)
"""
    with Server() as server:
        done = subprocess.run(
            [sys.executable, "-X", "dev", "-c", script, server.url], capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr and "Unclosed" not in done.stderr


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxys_failure_is_blamed_on_the_proxy(monkeypatch, scheme):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 407 No\r\ncontent-length: 0\r\n\r\n")
        writer.close()

    monkeypatch.setenv("no_proxy", "")
    async with await asyncio.start_server(refuse, "127.0.0.1") as proxy:
        for kind, port, error, words in [
            ("http", proxy.sockets[0].getsockname()[1], ProviderError, "HTTP 407.*HTTPS_PROXY"),
            ("http", free_port(), ProviderError, "Cannot connect to the proxy"),
            ("socks5", free_port(), ConfigurationError, "SOCKS"),
        ]:
            monkeypatch.setenv(f"{scheme}_proxy", f"{kind}://ada:hunter2@127.0.0.1:{port}")
            with pytest.raises(error, match=words) as caught:
                await ask(provider_for("chat", f"{scheme}://models.invalid"))
            assert "hunter2" not in str(caught.value)


async def test_tls_needs_a_trusted_certificate_for_the_right_name(monkeypatch, tmp_path):
    async def answer(_):
        return web.json_response({"choices": [{"message": {"content": "safe"}, "finish_reason": "stop"}]})

    trustme = pytest.importorskip("trustme")
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    runner, port = web.ServerRunner(web.Server(answer)), free_port()
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=context).start()
        with pytest.raises(ProviderError, match="SSL_CERT_FILE"):
            await ask(provider_for("chat", f"https://127.0.0.1:{port}"))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert (await ask(provider_for("chat", f"https://127.0.0.1:{port}"))).content == "safe"
        with pytest.raises(ProviderError, match="mismatch"):
            await ask(provider_for("chat", f"https://localhost:{port}"))
    finally:
        await runner.cleanup()

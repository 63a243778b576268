"""Every request here goes to a loopback server or a mock, so none would leave even if the guard failed."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import httpx
import pytest
import respx

from tests.support.providers import ask, each_api, plain_and_streamed, provider_for
from tests.support.server import Server, chat
from tramai import ProviderRegistry, TramaiEngine, ai_service, batch, operation, tool
from tramai.flow import START, Flow, FlowRunner
from tramai.providers import LocalProvider, OpenAIProvider
from tramai.testing import FakeProvider, block_real_providers, tool_call


@ai_service
class Echo(Protocol):
    @operation("Say it.")
    def blocking(self, text: str) -> str: ...

    @operation("Say it.")
    async def say(self, text: str) -> str: ...


@pytest.fixture
def server():
    with Server("ok") as server:
        yield server


@contextlib.contextmanager
def failing_the_test(server, **options):
    with (
        pytest.raises(AssertionError, match="real provider"),
        block_real_providers(**options),
        contextlib.suppress(BaseException),
    ):
        yield
    assert server.accepted == 0


@each_api
@plain_and_streamed
async def test_a_request_is_stopped_until_the_block_ends(server, api, stream):
    async with contextlib.aclosing(provider_for(api, server.url)) as provider:
        with failing_the_test(server):
            await ask(provider, stream=stream)
        assert (await ask(provider, stream=stream)).content == "ok"


def from_a_thread(engine):
    with ThreadPoolExecutor() as pool:
        pool.submit(engine.create(Echo).blocking, "a")


def from_a_tool(engine):
    @tool
    def relay() -> str:
        """Ask another model."""
        return engine.create(Echo).blocking("a")

    @ai_service
    class Agent(Protocol):
        @operation("Work.", tools=[relay])
        def work(self) -> str: ...

    with TramaiEngine(FakeProvider([tool_call("relay"), "Done."])) as outer:
        outer.create(Agent).work()


def from_a_batch(engine):
    async def drain():
        return [outcome async for outcome in batch(engine.create(Echo).say, ["a", "b"])]

    engine.run_blocking(drain())


def from_a_flow(engine):
    flow = Flow("echo", input=str, output=str)

    @flow.stage
    def echo(text: str, service: Echo) -> str:
        return service.blocking(text)

    flow.route(START, to=echo)
    asyncio.run(FlowRunner(engine).run(flow, "a"))


@pytest.mark.parametrize("call", [from_a_thread, from_a_tool, from_a_batch, from_a_flow])
def test_a_swallowed_request_fails_the_test(server, call):
    real = provider_for("chat", server.url)
    registry = ProviderRegistry({"real": real, "spare": FakeProvider(lambda _: "ok")})
    with failing_the_test(server), TramaiEngine(registry, model=["real:m", "spare:m"]) as engine:
        call(engine)


async def test_a_later_error_does_not_hide_the_request_and_is_kept(server):
    async with contextlib.aclosing(provider_for("chat", server.url)) as provider:
        with pytest.raises(AssertionError, match="real provider") as caught, block_real_providers():
            with contextlib.suppress(AssertionError):
                await ask(provider)
            raise KeyError
    assert isinstance(caught.value.__cause__, KeyError)


def test_other_errors_pass_as_they_are():
    with pytest.raises(ZeroDivisionError), block_real_providers():
        raise ZeroDivisionError


async def test_an_inner_guard_may_allow_this_machine(server):
    async with contextlib.aclosing(provider_for("chat", server.url)) as provider:
        with block_real_providers(), block_real_providers(allow_local=True):
            assert (await ask(provider)).content == "ok"


async def test_another_machine_is_stopped_even_so_and_its_key_is_not_shown():
    class Unknown(httpx.AsyncBaseTransport):
        async def handle_async_request(self, request):
            return httpx.Response(200, json=chat("ok").body)

    async with httpx.AsyncClient(transport=Unknown(), trust_env=False) as client:
        provider = OpenAIProvider(base_url="https://me:hunter2@models.invalid/v1", client=client)
        with pytest.raises(AssertionError, match="models") as caught, block_real_providers(allow_local=True):
            await ask(provider)
    assert "hunter2" not in str(caught.value)


async def test_the_local_model_is_stopped_before_it_is_fetched(monkeypatch):
    monkeypatch.setattr(LocalProvider, "_load", lambda *_: pytest.fail("it was loaded"))
    with pytest.raises(AssertionError, match="the local model"), block_real_providers():
        await LocalProvider().prepare("m")


async def test_an_sdk_client_is_stopped_unless_it_is_mocked(server):
    openai, httpx2 = pytest.importorskip("openai"), pytest.importorskip("httpx2")
    async with openai.AsyncOpenAI(api_key="test", base_url=server.url) as client:
        with failing_the_test(server):
            await ask(OpenAIProvider(client=client))
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=chat("mocked").body))
    http = httpx2.AsyncClient(transport=transport, trust_env=False)
    async with openai.AsyncOpenAI(api_key="test", base_url=server.url, http_client=http) as client:
        with block_real_providers():
            assert (await ask(OpenAIProvider(client=client))).content == "mocked"


async def test_respx_is_let_through_only_where_it_answers(server):
    async with contextlib.aclosing(provider_for("chat", server.url)) as provider:
        with block_real_providers(), respx.mock(using="httpx", assert_all_called=False) as mock:
            mock.route(path="/other").pass_through()
            mock.post().respond(json=chat("mocked").body)
            assert (await ask(provider)).content == "mocked"
        with failing_the_test(server), respx.mock(using="httpx", assert_all_called=False) as mock:
            mock.route(host="127.0.0.1").pass_through()
            await ask(provider)
        with failing_the_test(server), respx.mock(assert_all_called=False) as mock:
            mock.post().respond(json=chat("missed").body)
            await ask(provider)

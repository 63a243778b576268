"""Calls with a tenant's own key."""

import asyncio
import gc
import logging
import pickle
import traceback
from typing import Protocol

import httpx
import pytest

from tests.support.server import HANG, Reply, Server, chat, error
from tests.support.services import KINDS, Desk, Recorder, ask_by
from tramai import (
    CircuitBreaker,
    CircuitOpenError,
    ConfigurationError,
    DeadlineExceededError,
    Embedding,
    Pool,
    ProviderError,
    ProviderRegistry,
    StructuredOutputError,
    TramaiEngine,
    ai_service,
    call_options,
    operation,
    with_options,
)
from tramai.engine.routes import tenants
from tramai.providers import AnthropicProvider, OpenAIProvider
from tramai.providers.vendors import maker
from tramai.testing import FakeProvider
from tramai_memory import MessageWindowChatMemory

OURS, ADA, BOB = "sk-operator-0123456789", "sk-tenant-ada-0123456789", "sk-tenant-bob-0123456789"


def key_of(request):
    return request.headers.get("authorization", "").removeprefix("Bearer ")


def engine_at(server, names=("openai",), provider=None, **options):
    keywords = {"base_url": server.url, "api_key": OURS, **(provider or {})}
    registry = ProviderRegistry({name: OpenAIProvider(**keywords) for name in names})
    return TramaiEngine(registry, **{"model": [f"{name}:m" for name in names], **options})


def as_tenant(engine, key, **options):
    return with_options(engine.create(Desk), api_keys={"openai": key}, **options)


@pytest.mark.parametrize("kind", KINDS)
async def test_the_key_replaces_the_operators_over_the_same_connection(kind):
    headers = {"OpenAI-Organization": "org", "OpenAI-Project": "project", "X-Team": "search"}
    with Server() as server:
        async with engine_at(server, provider={"headers": headers}) as engine:
            for key in (ADA, BOB, True):
                await ask_by(kind, as_tenant(engine, key))
    assert [key_of(each) for each in server.requests] == [ADA, BOB, OURS]
    assert [len(each.headers.keys() & {*map(str.lower, headers)}) for each in server.requests] == [1, 1, 3]
    assert kind not in ("async", "blocking") or server.accepted == 1


async def test_nothing_of_the_operators_comes_in_through_a_client_or_a_second_header():
    with Server() as server:
        own = {"authorization": f"Bearer {OURS}", "openai-project": OURS}
        client = httpx.AsyncClient(headers=own, trust_env=False)
        async with client, engine_at(server, provider={"client": client, "api_key": None}) as engine:
            await as_tenant(engine, ADA).ask("Hi")
        async with TramaiEngine(AnthropicProvider(base_url=server.url, api_key=OURS), model="m") as engine:
            await with_options(engine.create(Desk), api_keys={"anthropic": ADA}).ask("Hi")
    for request in server.requests:
        assert key_of(request) == ADA and OURS not in str(request.headers)


@pytest.mark.parametrize(
    "keys", [{"openai": None}, {"openai": ""}, {"openai": False}, {ADA: None}, ADA, None]
)
def test_a_missing_key_never_falls_back_to_the_operators(keys):
    with pytest.raises(ConfigurationError, match="api_keys") as caught:
        call_options(api_keys=keys)
    assert ADA not in str(caught.value)


@pytest.mark.parametrize(
    ("keys", "problem"),
    [({}, "No route"), ({ADA: "openai"}, "No route"), ({"openai": f"{ADA}\n"}, "cannot be sent")],
)
def test_keys_that_reach_no_route_are_refused(keys, problem):
    refused = pytest.raises(ConfigurationError, match=problem)
    with Server() as server, engine_at(server) as engine, call_options(api_keys=keys), refused as caught:
        engine.create(Desk).say("Hi")
    assert (server.requests, ADA in str(caught.value)) == ([], False)


def test_a_provider_that_signs_in_by_itself_takes_no_key():
    signed = [
        OpenAIProvider(base_url="http://me:secret@127.0.0.1:1"),
        OpenAIProvider(base_url="http://127.0.0.1:1", client=httpx.AsyncClient(auth=("me", "secret"))),
    ]
    for provider in (FakeProvider([]), *signed):
        engine = TramaiEngine(ProviderRegistry({"openai": provider}), model="openai:m")
        with engine, pytest.raises(ConfigurationError, match="cannot take a key"):
            as_tenant(engine, ADA).say("Hi")


@pytest.mark.parametrize("model", [["other:m", "openai:m", "other:n"], Pool(["other:m", "openai:m"])])
async def test_a_provider_that_is_not_listed_gets_no_fallback_hedge_or_escalation(model):
    with Server(lambda request: HANG if request is server.requests[0] else "junk") as server:
        async with engine_at(server, ("openai", "other"), model=model) as engine:
            desk = as_tenant(engine, ADA, hedge_after=0.02, escalate_to="other:m", max_repairs=0)
            with pytest.raises(StructuredOutputError):
                await desk.person("Hi")
    assert {key_of(each) for each in server.requests} == {ADA}


def test_a_provider_without_a_key_serves_only_calls_that_bring_one(monkeypatch):
    with Server() as server:
        monkeypatch.setenv("OPENAI_API_KEY", OURS)
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        registry = ProviderRegistry({"openai": OpenAIProvider(api_key=False), "b": FakeProvider(["b"])})
        with TramaiEngine(registry, model="openai:m") as engine:
            desk = engine.create(Desk)
            for keyless in (desk, as_tenant(engine, True)):
                with pytest.raises(ConfigurationError, match="api_keys"):
                    keyless.say("Hi")
            assert with_options(desk, model=["openai:m", "b:m"]).say("Hi") == "b"
            assert as_tenant(engine, ADA).say("Hi") == "ok"
    assert [key_of(each) for each in server.requests] == [ADA]


async def test_inner_keys_replace_outer_ones_and_tools_inherit_them():
    with Server([chat(calls=[("1", "look", "{}")]), "inner", "done"]) as server:
        async with engine_at(server, ("other", "openai")) as engine:
            desk = engine.create(Desk)

            async def look() -> str:
                """Look."""
                return await desk.ask("Inner")

            with call_options(api_keys={"other": BOB}), call_options(api_keys={"openai": ADA}):
                assert await with_options(desk, tools=[look]).ask("Hi") == "done"
    assert [key_of(each) for each in server.requests] == [ADA] * 3


@pytest.mark.parametrize(
    "trouble",
    [error(429, headers={"retry-after": 25}), error(401), error(429, code="insufficient_quota"), error(503)],
)
async def test_one_tenants_trouble_is_its_own(trouble):
    with Server(lambda request: trouble if key_of(request) == ADA else "ok") as server:
        async with engine_at(server, circuit_breaker=CircuitBreaker(failure_threshold=1)) as engine:
            ada = as_tenant(engine, ADA, provider_retries=0)
            with pytest.raises(ProviderError):
                await ada.ask("Hi")
            for key in (BOB, True):
                assert await as_tenant(engine, key, deadline=20).ask("Hi") == "ok"
            with pytest.raises(ProviderError if trouble.status == 401 else CircuitOpenError):
                await ada.ask("Hi")


async def test_a_key_has_its_own_rate_limit_over_all_models_however_many_others_come(monkeypatch):
    monkeypatch.setattr(tenants, "_MOST_KEPT", 5)
    with Server() as server:
        async with engine_at(server, provider={"requests_per_minute": 1}) as engine:
            await as_tenant(engine, ADA).ask("Hi")
            for number in range(8):
                await as_tenant(engine, f"sk-{number}").ask("Hi")
            with pytest.raises(DeadlineExceededError, match="rate limit"):
                await as_tenant(engine, ADA, model="openai:n", deadline=0.05).ask("Hi")


async def test_different_keys_share_no_request_and_no_cache_entry():
    stored = {}

    class Cache:
        get = stored.get

        def put(self, key, value, ttl):
            stored[key] = value

    with Server(lambda request: key_of(request)[10:13]) as server:
        async with engine_at(server, cache=Cache(), model=Pool(["openai:m", "openai:n"])) as engine:
            desks = [as_tenant(engine, key, cacheable=True) for key in (ADA, BOB, ADA, BOB)]
            for _ in range(2):
                assert await asyncio.gather(*(each.ask("Hi") for each in desks)) == ["ada", "bob"] * 2
    assert (len(server.requests), len(stored)) == (2, 2)
    assert ADA not in str(stored)


@pytest.mark.parametrize("kind", KINDS)
async def test_an_echoed_key_reaches_no_error_log_or_observer(kind, caplog):
    caplog.set_level(logging.DEBUG, "tramai")
    recorder = Recorder()
    with Server([error(401, f"Wrong key {ADA}."), f"Yours is {ADA}."]) as server:
        async with engine_at(server, observers=[recorder]) as engine:
            desk = as_tenant(engine, ADA)
            with pytest.raises(ProviderError, match="Wrong key") as caught:
                await ask_by(kind, desk)
            answer = await ask_by(kind, desk)
    frames = "".join(traceback.TracebackException.from_exception(caught.value, capture_locals=True).format())
    seen = [answer, caplog.text, frames, vars(recorder), pickle.dumps(caught.value), vars(desk)]
    assert ADA not in str(seen)


async def test_memory_stays_flat_however_many_keys_come(monkeypatch):
    monkeypatch.setattr(tenants, "_MOST_KEPT", 20)
    refuse = httpx.MockTransport(lambda _: httpx.Response(429, headers={"retry-after": "600"}))
    async with httpx.AsyncClient(transport=refuse) as client:
        provider = OpenAIProvider(base_url="http://127.0.0.1", client=client, requests_per_minute=9)
        async with TramaiEngine(provider, model="m") as engine:
            desk = with_options(engine.create(Desk), provider_retries=0)
            logging.disable()  # pytest keeps each record
            try:
                counts = []
                for batch in range(3):
                    for number in range(80):
                        with call_options(api_keys={"openai": f"sk-{batch}-{number}"}):
                            await asyncio.gather(desk.ask("Hi"), return_exceptions=True)
                    for _ in range(2):
                        gc.collect()
                        await asyncio.sleep(0.01)
                    kinds = (type(each).__module__ for each in gc.get_objects())
                    counts.append(sum(str(kind).startswith(("tramai", "httpx", "asyncio")) for kind in kinds))
            finally:
                logging.disable(logging.NOTSET)
    assert counts[2] - counts[1] < 40


@pytest.mark.parametrize("namespace", [None, ""])
async def test_an_engine_can_require_a_namespace(namespace):
    provider = FakeProvider(["ok"])
    async with TramaiEngine(provider, memory=MessageWindowChatMemory(), require_namespace=True) as engine:
        desk = engine.create(Desk)
        with call_options(namespace=namespace):
            for use in (desk.say, desk.ask, desk.stream, engine.history, engine.forget):
                with pytest.raises(ConfigurationError, match="namespace"):
                    use("c1")
        with call_options(namespace="ada"):
            with pytest.raises(ConfigurationError, match="thread"):
                await asyncio.get_running_loop().run_in_executor(None, desk.say, "Hi")
            assert (await desk.ask("Hi"), list(await engine.history("c1"))) == ("ok", [])


@pytest.mark.parametrize("own_key", [OURS, None, False])
@pytest.mark.parametrize(("kind", "header"), [("google", "x-goog-api-key"), ("bedrock", "authorization")])
async def test_the_clouds_take_a_tenants_key_and_are_not_signed_for(kind, header, own_key, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", OURS)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    with Server(error(400, f"Not for {ADA}.")) as server:
        async with TramaiEngine(maker(kind)(base_url=server.url, api_key=own_key), model="m") as engine:
            with pytest.raises(ProviderError, match="Not for") as caught:
                await with_options(engine.create(Desk), api_keys={kind: ADA}).ask("Hi")
    (request,) = server.requests
    assert request.headers[header].removeprefix("Bearer ") == ADA
    assert OURS not in str(request.headers) and ADA not in str(caught.value)


async def test_embeddings_take_keys_pools_and_hedges():
    @ai_service(model=Pool(["openai:m", "other:m"]), hedge_after=0.02)
    class Search(Protocol):
        @operation
        async def embed(self, text: str) -> Embedding: ...

    vectors = Reply({"data": [{"index": 0, "embedding": [1.0, 0.0]}]})
    with Server(lambda request: HANG if request is server.requests[0] else vectors) as server:
        async with engine_at(server, ("openai", "other")) as engine:
            search = with_options(engine.create(Search), api_keys={"openai": ADA, "other": BOB})
            assert list(await search.embed("Hi")) == [1.0, 0.0]
    assert {key_of(each) for each in server.requests} == {ADA, BOB}

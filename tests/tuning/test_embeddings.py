"""Methods that return an Embedding."""

import asyncio
import base64
import json
import os
import struct
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Protocol

import httpx
import pytest

from tests.support.programs import ROOT, find_model, find_program, free_port, run_python, running
from tests.support.server import Reply, Server, error
from tests.support.tuning import Events, local_embedding_model
from tramai import (
    Allowance,
    AllowanceExceededError,
    ConfigurationError,
    ContextWindowError,
    Embedding,
    Price,
    ProviderError,
    ProviderRegistry,
    Redactor,
    Result,
    RetryPolicy,
    TokenBudget,
    TokenBudgetExceededError,
    TramaiEngine,
    ai_service,
    operation,
    with_options,
)
from tramai.providers import AnthropicProvider, OpenAIProvider
from tramai.testing import FakeProvider, ReplayProvider, block_real_providers, delayed

RECORDED = Path(ROOT.parent, "shared", "wire", "embeddings.jsonl")
AT_ONCE = RetryPolicy(initial_delay=0.001)


@ai_service("A system prompt is not embedded.")
class Search(Protocol):
    @operation
    def one(self, text: str) -> Result[Embedding]:
        """Nor is a docstring."""

    @operation
    def many(self, texts: list[str]) -> list[Embedding]: ...

    @operation("query: {{ texts }}", cacheable=True)
    async def queries(self, texts: list[str]) -> Result[list[Embedding]]: ...


def texts(request):
    return [each.content for each in request.messages]


def lengths(request):
    return [[float(len(text)), 1.0] for text in texts(request)]


def reply(vectors, **fields):
    data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    return Reply(body={"data": data[::-1], "usage": {"prompt_tokens": 7}, "model": "m-1", **fields})


def engine_at(url, **options):
    provider = OpenAIProvider(api_key="key-of-the-test", base_url=url)
    return TramaiEngine(provider, model="m", retry=AT_ONCE, **options)


def test_only_the_text_is_sent_and_the_reply_is_priced():
    with (
        Server(reply([[0.5, 1.5]])) as server,
        engine_at(server.url, prices={"m": Price(input=1e6, output=0)}) as engine,
    ):
        result = engine.create(Search).one("hello")
    assert (server.requests[0].path, server.requests[0].json) == (
        "/embeddings",
        {"model": "m", "input": ["hello"]},
    )
    assert (result.value, result.report.cost, result.report.model) == ([0.5, 1.5], 7, "m-1")


def test_vectors_are_ordered_by_their_index_and_may_be_base64():
    packed = base64.b64encode(struct.pack("<2f", 3, 4)).decode()
    with Server(reply([[1.0, 2.0], packed])) as server, engine_at(server.url) as engine:
        assert engine.create(Search).many(["a", "b"]) == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "bad",
    [
        error(503),
        reply([[1.0]]),
        reply([[1.0], [1.0, 2.0]]),
        reply([["x"], ["y"]]),
        reply([[], []]),
        reply(["!", "!"]),
        Reply(body='{"data": [{"embedding": [NaN]}, {"embedding": [1]}]}'),
        Reply(body={"data": [{"index": 1, "embedding": [1]}] * 2}),
        Reply(body="<html>"),
    ],
)
def test_a_reply_that_is_not_a_vector_for_each_text_is_retried(bad):
    with Server([bad, reply([[1.0], [2.0]])]) as server, engine_at(server.url) as engine:
        assert engine.create(Search).many(["a", "b"]) == [[1], [2]]
    assert len(server.requests) == 2


@pytest.mark.skipif(not RECORDED.exists(), reason="the recorded replies are not here")
def test_recorded_replies_of_openai():
    rows = [row for row in map(json.loads, RECORDED.read_text().splitlines()) if row["vendor"] == "openai"]
    assert rows
    for row in rows:
        expect, log = row["expect"], Events()
        with Server(Reply(body=row["body"])) as server, engine_at(server.url, observers=[log]) as engine:
            vectors = engine.create(Search).many(["text"] * len(expect["ends"]))
        assert [[each[0], each[-1]] for each in vectors] == expect["ends"]
        assert {len(each) for each in vectors} == {expect["dimensions"]}
        assert log.reports[0].usage.input_tokens == expect["input_tokens"]


def test_long_lists_are_split_by_count_and_by_size_and_keep_their_order():
    fake = FakeProvider(lengths)
    given = ["x" * (index % 9 + 1) for index in range(2100)] + ["y" * 200_000] * 2
    with TramaiEngine(fake) as engine:
        assert [each[0] for each in engine.create(Search).many(given)] == list(map(len, given))
        assert engine.create(Search).many([]) == []
    assert [len(each.messages) for each in fake.requests] == [2048, 53, 1]


@pytest.mark.parametrize("script", [[[[1], [2]]], [[1], [2]], lambda request: [len(texts(request)[-1])]])
def test_a_fake_scripts_a_list_of_vectors_or_one_for_each_text(script):
    with TramaiEngine(FakeProvider(script)) as engine:
        assert engine.create(Search).many(["a", "bb"]) == [[1], [2]]


def test_each_text_passes_the_interceptors_alone():
    fake = FakeProvider(lengths)
    with TramaiEngine(fake, interceptors=[Redactor(r"\w+@\w+\.com", "[address]")]) as engine:
        engine.create(Search).many(["write to ann@example.com", "hello"])
    first, second = texts(fake.requests[0])
    assert first.startswith("write to ")
    assert "ann@" not in first
    assert second == "hello"


async def test_the_cache_serves_equal_calls_of_one_namespace_with_lists_of_their_own():
    fake = FakeProvider(lambda request: delayed(0.01, lengths(request)))
    async with TramaiEngine(fake) as engine:
        search = engine.create(Search)
        first, second = await asyncio.gather(search.queries(["a"]), search.queries(["a"]))
        first.value[0].clear()
        third = await search.queries(["a"])
        other = await with_options(search, namespace="other").queries(["a"])
    assert second.value == third.value == [[8, 1]]
    assert [each.report.cached for each in (first, second, third, other)] == [False, True, True, False]
    assert list(map(texts, fake.requests)) == [["query: a"]] * 2


@pytest.mark.parametrize("together", [False, True])
async def test_a_call_is_not_served_vectors_older_than_its_own_ttl(together):
    class Old:
        async def get(self, key):
            await asyncio.sleep(0)
            return b'{"version":1,"vectors":[[0.5,0.5]],"route":"fake:m","stored_at":1000.0}'

        async def put(self, key, value, ttl):
            stored.append(json.loads(value))

    stored = []
    async with TramaiEngine(FakeProvider(lengths), cache=Old()) as engine:
        calls = [with_options(engine.create(Search), cache_ttl=ttl).queries(["a"]) for ttl in (None, 60)]
        results = await asyncio.gather(*calls) if together else [await each for each in calls]
    assert [each.value for each in results] == [[[0.5, 0.5]], [[8, 1]]]
    assert stored[0]["stored_at"] > 1000


def test_vectors_that_are_refused_are_charged_their_estimate():
    allowance = Allowance(tokens=150)
    with Server([reply([[1.0], [2.0]], usage=None)] * 9) as server, engine_at(server.url) as engine:
        with pytest.raises(AllowanceExceededError):
            with_options(engine.create(Search), allowance=allowance).one("word " * 80)
        assert len(server.requests) == 1


async def test_other_tasks_go_on_while_many_texts_are_redacted():
    class Counts:
        def intercept_request(self, context, messages):
            seen.append(None)
            return messages

    seen, most = [], 0
    async with TramaiEngine(FakeProvider(lengths), interceptors=[Counts()]) as engine:
        call = asyncio.ensure_future(engine.create(Search).queries(["word " * 2000] * 30))
        while len(seen) < 30:
            before = len(seen)
            await asyncio.sleep(0)
            most = max(most, len(seen) - before)
        await call
    assert most <= 4


def test_budgets_and_allowances_stop_a_request_before_it_is_sent():
    fake = FakeProvider(lengths)
    with TramaiEngine(fake, token_budget=TokenBudget(hard_per_operation=50)) as engine:
        search = engine.create(Search)
        with pytest.raises(TokenBudgetExceededError):
            search.one("word " * 100)
        with pytest.raises(AllowanceExceededError):
            with_options(search, allowance=Allowance(tokens=5)).one("word " * 20)
        assert fake.requests == []
        assert with_options(search, allowance=Allowance(tokens=5)).one("word").value == [4, 1]


def test_a_fallback_must_be_the_same_model():
    registry = ProviderRegistry(
        {"a": FakeProvider([ProviderError("down", status=503)] * 4), "b": FakeProvider(lengths)}
    )
    with TramaiEngine(registry, model=["a:m", "b:m"]) as engine:
        search = engine.create(Search)
        assert search.one("x").report.route == "b:m"
        with pytest.raises(ConfigurationError, match="do not mix"):
            with_options(search, model=["b:m", "b:other"]).one("x")
    with (
        TramaiEngine(registry, model=["a:m", "b:other"]) as engine,
        pytest.raises(ConfigurationError, match="do not mix"),
    ):
        engine.create(Search)


def test_mistakes_are_named_at_create():
    @ai_service
    class Wrong(Protocol):
        @operation
        def two(self, a: str, b: str) -> Embedding: ...
        @operation
        def crossed(self, texts: list[str]) -> Embedding: ...
        @operation
        def optional(self, text: str) -> Embedding | None: ...
        @operation
        def stream(self, texts: list[str]) -> AsyncIterator[Embedding]: ...

    with pytest.raises(ConfigurationError) as raised:
        TramaiEngine(FakeProvider()).create(Wrong)
    assert all(name in str(raised.value) for name in ("two", "crossed", "optional", "stream"))
    with pytest.raises(ConfigurationError, match="cannot embed"):
        TramaiEngine(AnthropicProvider(api_key="key"), model="m").create(Search)


@pytest.mark.parametrize("given", ["one text", ["a", ""], ["a", None], ["\ud800"]])
def test_a_bad_argument_is_refused_before_any_request(given):
    with TramaiEngine(FakeProvider()) as engine, pytest.raises(ConfigurationError):
        engine.create(Search).many(given)


def test_a_plain_list_of_floats_stays_a_chat_answer():
    @ai_service
    class Numbers(Protocol):
        @operation
        def prices(self, text: str) -> list[float]: ...

    fake = FakeProvider([[1.5]])
    with TramaiEngine(fake) as engine:
        assert engine.create(Numbers).prices("one and a half") == [1.5]
    assert fake.requests[0].output_schema is not None


def test_embeddings_are_recorded_and_replayed(tmp_path):
    for source in (FakeProvider(lengths), None):
        with TramaiEngine(ReplayProvider(tmp_path / "r.json", record_from=source)) as engine:
            assert engine.create(Search).many(["a", "bb"]) == [[1, 1], [2, 1]]


def too_long(search):
    with pytest.raises(ProviderError) as raised:
        search.one("word " * 3000)
    assert raised.value.report.attempts == 1
    return getattr(raised.value, "errors", [raised.value])[0]


def test_llama_server():
    url = f"http://127.0.0.1:{(port := free_port())}"

    def ready():
        try:
            return httpx.get(f"{url}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    options = f"--host 127.0.0.1 --port {port} -t 1 -c 1024 -np 1 --offline --embeddings --pooling mean"
    command = [find_program("llama-server"), "-m", find_model(), *options.split()]
    with running(command, ready=ready), engine_at(f"{url}/v1") as engine:
        search = engine.create(Search)
        dog, tax = search.many(["a dog", "the tax law"])
        assert search.one("the tax law").value == pytest.approx(tax, abs=0.01) != dog
        assert isinstance(too_long(search), ContextWindowError)
        with pytest.raises(ProviderError, match="ignored dimensions=8"):
            with_options(search, extra_body={"openai": {"dimensions": 8}}).one("a dog")


def test_the_local_model_embeds_each_text_as_it_would_alone_and_cuts_none():
    local_embedding_model()
    with TramaiEngine() as engine:
        search = engine.create(Search)
        dog, puppy, tax = search.many(["a dog", "a young puppy", "the tax law of 1990"])
        assert search.one("a dog").value == dog
        assert isinstance(too_long(search), ContextWindowError)
        with pytest.raises(AssertionError, match="allow_local"), block_real_providers():
            search.one("a dog")
    similarity = [sum(a * b for a, b in zip(dog, other, strict=True)) for other in (dog, puppy, tax)]
    assert similarity[0] == pytest.approx(1)
    assert similarity[1] > 0.5 > similarity[2]


def test_a_preview_shows_the_request_for_vectors():
    with Server() as server, engine_at(server.url) as engine:
        shown = engine.preview(engine.create(Search).many, ["a", "b"])
    assert (shown.body, server.requests) == ({"model": "m", "input": ["a", "b"]}, [])


FETCH = """
from tests.tuning.test_embeddings import Search
from tramai import TramaiEngine, TramaiError
try:
    TramaiEngine().create(Search).one("a dog")
except TramaiError as error:
    print(error)
"""


def test_a_download_that_is_not_the_pinned_model_is_not_kept(tmp_path):
    pytest.importorskip("onnxruntime")

    def hub(request):
        headers = {"x-repo-commit": "0" * 40, "etag": "1" * 40, "content-length": 5}
        return Reply(b"other" if request.method == "GET" else b"", headers=headers)

    with Server(hub) as server:
        own = {"TRAMAI_CACHE_DIR": str(tmp_path), "HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": server.url}
        others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        done = run_python(FETCH, env=others | own, cwd=ROOT)
    assert "not the expected file" in done.stdout
    assert [path.name for path in (tmp_path / "models").iterdir() if path.name != ".lock"] == []

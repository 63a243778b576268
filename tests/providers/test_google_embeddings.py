"""Embeddings in Gemini's own format."""

from typing import Protocol

from tests.support.providers import recorded
from tests.support.server import Reply, Server
from tramai import Embedding, TramaiEngine, ai_service, operation, with_options
from tramai.providers import GoogleProvider


@ai_service(model="gemini-embedding-2")
class Index(Protocol):
    @operation
    async def embed(self, texts: list[str]) -> list[Embedding]: ...


async def test_embeddings_go_a_hundred_at_a_time_with_their_options():
    def reply(request):
        assert list(request.json) == ["requests"]
        texts = [each["content"]["parts"][0]["text"] for each in request.json["requests"] if each["taskType"]]
        return Reply({"embeddings": [{"values": [float(text), 1]} for text in texts]})

    with Server(reply) as server:
        async with TramaiEngine(GoogleProvider(base_url=server.url)) as engine:
            index = with_options(engine.create(Index), extra_body={"google": {"taskType": "CLUSTERING"}})
            assert await index.embed(list(map(str, range(150)))) == [[n, 1] for n in range(150)]
    assert {each.path for each in server.requests} == {"/v1beta/models/gemini-embedding-2:batchEmbedContents"}
    assert sorted(len(each.json["requests"]) for each in server.requests) == [50, 100]


async def test_recorded_embeddings_are_read_right():
    for case in [case for case in recorded("embeddings") if case["vendor"] == "gemini"]:
        with Server(Reply(case["body"])) as server:
            async with TramaiEngine(GoogleProvider(base_url=server.url)) as engine:
                vectors = await engine.create(Index).embed(["x"] * len(case["expect"]["ends"]))
        assert [[each[0], each[-1]] for each in vectors] == case["expect"]["ends"]
        assert len(vectors[0]) == case["expect"]["dimensions"]

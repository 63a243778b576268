import asyncio
import json
import math
from pathlib import Path
from typing import Protocol

import pytest
from pydantic import BaseModel

from tests.support.providers import KEY, ask, each_api, provider_for
from tests.support.server import Reply, Server
from tramai import (
    ConfigurationError,
    Image,
    Message,
    ProviderError,
    Result,
    StoreError,
    Stream,
    TramaiEngine,
    ai_service,
    operation,
    tool,
)
from tramai.testing import FakeProvider, ReplayProvider, block_real_providers, delayed, streamed, tool_call


class City(BaseModel):
    name: str
    people: int


@tool
def census(city: str) -> int:
    """Count a city's people."""
    return len(city)


@ai_service(model="gpt-5", provider_retries=0)
class Atlas(Protocol):
    @operation("Describe the city.")
    async def city(self, name: str) -> Result[City]: ...

    @operation("List cities.")
    async def cities(self) -> list[str]: ...

    @operation("Count.", tools=[census])
    async def count(self, name: str) -> str: ...

    @operation("Tell a story.")
    def story(self) -> Stream[str]: ...

    @operation("Hurry.", timeout=0.05)
    def hurried(self) -> Stream[str]: ...


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recordings" / "atlas.json"


async def run(provider, use):
    async with TramaiEngine(provider) as engine:
        return await use(engine.create(Atlas))


async def twice(path, source, use):
    """What `use` gives when it is recorded, which must be what it gives when it is replayed."""
    with block_real_providers():
        recorded = await run(ReplayProvider(path, record_from=source), use)
        assert await run(ReplayProvider(path), use) == recorded
    return recorded


@each_api
async def test_structured_and_streamed_replies_of_a_server_replay_the_same(api, path):
    async def use(atlas):
        result = await atlas.city("Oslo")
        story = "".join([piece async for piece in atlas.story()])
        return result.value, story, result.report.usage, result.report.route

    with Server(['{"name": "Oslo", "people": 7}', "Once upon a time"]) as server:
        seen = await twice(path, provider_for(api, server.url), use)
    assert seen[:2] == (City(name="Oslo", people=7), "Once upon a time")
    assert len(server.requests) == 2
    assert KEY not in path.read_text() and server.url not in path.read_text()


async def test_a_tool_loop_replays(path):
    source = FakeProvider([tool_call("census", city="Oslo"), "Four."])
    assert await twice(path, source, lambda atlas: atlas.count("Oslo")) == "Four."


async def test_an_error_replays_whole_and_without_the_key_that_it_echoed(path):
    async def use(atlas):
        with pytest.raises(ProviderError) as caught:
            await atlas.cities()
        error = caught.value
        return error.status, error.retry_after, error.retryable, str(error)

    with Server([Reply({"error": {"message": f"Slow, {KEY}"}}, 429, {"retry-after": 7})]) as server:
        assert (await twice(path, provider_for("chat", server.url), use))[:3] == (429, 7, True)
    assert KEY not in path.read_text()


@pytest.mark.parametrize("end", [ProviderError("Dropped."), delayed(math.inf)], ids=["broken", "silent"])
async def test_a_stream_that_fails_replays_its_pieces_and_fails(path, end):
    async def use(atlas):
        pieces = []
        with pytest.raises(ProviderError):
            async for piece in atlas.hurried():
                pieces.append(piece)
        return pieces

    assert await twice(path, FakeProvider([streamed("a", "b", end)]), use) == ["a", "b"]


async def test_a_stream_that_is_left_early_replays(path):
    async def use(atlas):
        async with atlas.story() as story:
            async for piece in story:
                return piece

    assert await twice(path, FakeProvider([streamed("a", delayed(math.inf))]), use) == "a"


async def test_equal_requests_replay_in_the_order_they_were_sent_and_no_more_often(path):
    recorder = ReplayProvider(path, record_from=FakeProvider([delayed(0.02, "slow"), "quick"]))
    recorded = await asyncio.gather(ask(recorder), ask(recorder))
    replayer = ReplayProvider(path)
    assert await asyncio.gather(ask(replayer), ask(replayer)) == recorded
    assert [each.content for each in recorded] == ["slow", "quick"]
    with pytest.raises(AssertionError, match=r"recorded 2 time.*sent 3 times"):
        await ask(replayer)


async def test_a_request_with_no_recording_shows_the_line_that_differs(path):
    recorder = ReplayProvider(path, record_from=FakeProvider(["a", "b"]))
    await ask(recorder, Message("user", "Something else altogether"))
    await ask(recorder, Message("user", "Dear model,\nname a river.\nThanks"))
    with pytest.raises(AssertionError, match=r"record_from=(?s:.*)- +\"name a river.*\n\+ +\"name a lake"):
        await ask(ReplayProvider(path), Message("user", "Dear model,\nname a lake.\nThanks"))


async def test_no_key_is_kept_from_a_prompt_an_extra_body_or_a_signed_url(path):
    def sent(key):
        picture = Image.from_url("https://files.invalid/a.png?sig=signature")
        return Message("user", "Hi", attachments=[picture]), {"search": [{"api_key": key}], "seed": 1}

    with Server("ok") as server:
        recorder = ReplayProvider(path, record_from=provider_for("chat", server.url))
        message, extra = sent("search-secret")
        await ask(recorder, message, extra_body=extra)
        await ask(recorder, Message("user", f"My key is {KEY}"))
        await recorder.aclose()
    assert [word for word in (KEY, "search-secret", "signature") if word in path.read_text()] == []
    assert (await ask(ReplayProvider(path), message, extra_body=sent("")[1])).content == "ok"


async def test_recording_again_replaces_only_what_was_asked_again(path):
    one, two = Message("user", "one \ud83d"), Message("user", "två")
    recorder = ReplayProvider(path, record_from=FakeProvider(["1", "2"]))
    await ask(recorder, one)
    await ask(recorder, two)
    recorder = ReplayProvider(path, record_from=FakeProvider(["new", ZeroDivisionError]))
    await ask(recorder, one)
    with pytest.raises(ZeroDivisionError):
        await ask(recorder, two)
    replayer = ReplayProvider(path)
    assert [(await ask(replayer, each)).content for each in (one, two)] == ["new", "2"]


async def test_an_interrupted_write_leaves_the_file_as_it_was(path, monkeypatch):
    recorder = ReplayProvider(path, record_from=FakeProvider(["a", "b"]))
    await ask(recorder)
    before, write = path.read_bytes(), Path.write_bytes

    def half(self, data):
        write(self, data[:20])
        raise OSError("No space left")

    monkeypatch.setattr(Path, "write_bytes", half)
    with pytest.raises(StoreError, match="No space left"):
        await ask(recorder)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


async def test_a_large_recording_is_whole_once_it_is_closed(path):
    prompts = [Message("user", f"{n} " * 5000) for n in range(60)]
    recorder = ReplayProvider(path, record_from=FakeProvider(range(60)))
    for prompt in prompts:
        await ask(recorder, prompt)
    await recorder.aclose()
    replayer = ReplayProvider(path)
    assert [int((await ask(replayer, prompt)).content) for prompt in prompts] == list(range(60))


@pytest.mark.parametrize("source", [None, FakeProvider()], ids=["replay", "record"])
@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (json.dumps({"format": "tramai-recording", "version": 2}), "Upgrade tramai"),
        (json.dumps({"format": "tramai-recording", "version": 1, "exchanges": 3}), "cannot be read"),
        ("[]", "cannot be read"),
        ("notes", "cannot be read"),
    ],
)
def test_a_newer_or_foreign_file_is_refused_untouched(tmp_path, source, text, reason):
    (path := tmp_path / "file").write_text(text)
    with pytest.raises(StoreError, match=reason):
        ReplayProvider(path, record_from=source)
    assert path.read_text() == text


def test_a_missing_file_says_how_to_record(path):
    with pytest.raises(ConfigurationError, match="record_from="):
        ReplayProvider(path)

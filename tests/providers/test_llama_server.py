"""The three wire formats, through the engine, against a server that we did not write."""

import datetime
import json
from collections.abc import AsyncIterator
from typing import Literal, Protocol

import httpx
import pytest
from pydantic import BaseModel

from tests.support.programs import find_model, find_program, free_port, running
from tramai import ProviderError, Result, TramaiEngine, TruncatedOutputError, ai_service, operation
from tramai.providers import AnthropicProvider, OpenAIProvider

KEY = "key-of-the-test-server"
WIRES = {
    "chat": lambda url, key: OpenAIProvider(api_key=key, base_url=f"{url}/v1", api="chat"),
    "responses": lambda url, key: OpenAIProvider(api_key=key, base_url=f"{url}/v1", api="responses"),
    "messages": lambda url, key: AnthropicProvider(api_key=key, base_url=url),
}


class Capital(BaseModel):
    city: Literal["Paris", "Rome"]


class Meeting(BaseModel):
    start: datetime.datetime


# The Messages wire sends no temperature, so the server is started with none.
@ai_service(model="small", max_tokens=100)
class Atlas(Protocol):
    @operation("What is the capital of {{ country }}?")
    def ask(self, country: str) -> Result[str]: ...

    @operation("What is the capital of {{ country }}?")
    def stream(self, country: str) -> AsyncIterator[str]: ...

    @operation("What is the capital of {{ country }}?")
    def capital(self, country: str) -> Capital: ...


@pytest.fixture(scope="module")
def url():
    port = free_port()
    url = f"http://127.0.0.1:{port}"

    def ready():
        try:
            return httpx.get(f"{url}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    options = f"--host 127.0.0.1 --port {port} --api-key {KEY} -t 1 -c 1024 -np 1 --temp 0 --offline"
    with running([find_program("llama-server"), "-m", find_model(), *options.split()], ready=ready):
        yield url


@pytest.mark.parametrize("wire", WIRES)
def test_a_plain_reply_comes_with_its_usage(url, wire):
    with TramaiEngine(WIRES[wire](url, KEY)) as engine:
        result = engine.create(Atlas).ask("France")
    assert "Paris" in result.value
    assert result.report.usage.input_tokens > 10
    assert result.report.usage.output_tokens > 0


@pytest.mark.parametrize("wire", WIRES)
async def test_a_streamed_reply_comes_in_pieces(url, wire):
    async with TramaiEngine(WIRES[wire](url, KEY)) as engine:
        pieces = [piece async for piece in engine.create(Atlas).stream("France")]
    assert len(pieces) > 1
    assert "Paris" in "".join(pieces)


@pytest.mark.parametrize("wire", WIRES)
def test_a_wrong_key_is_not_retried(url, wire):
    with TramaiEngine(WIRES[wire](url, "wrong-key")) as engine, pytest.raises(ProviderError) as caught:
        engine.create(Atlas).ask("France")
    assert (caught.value.status, caught.value.retryable) == (401, False)


def test_chat_gives_a_typed_value(url):
    """This server enforces a schema on Chat alone."""
    with TramaiEngine(WIRES["chat"](url, KEY)) as engine:
        assert engine.create(Atlas).capital("France") == Capital(city="Paris")


async def test_the_first_call_is_answered_under_a_grammar_that_forces_no_time_zone(url):
    """A user's client carries no probe, so the first reply shows what the server is, and is dropped."""
    schemas = []

    async def note(request):
        if request.method == "POST":
            schemas.append(json.dumps(json.loads(request.content)["response_format"]))

    @ai_service(model="small", max_tokens=1)
    class Diary(Protocol):
        @operation("We meet on 4 March 2026 at 9:30.")
        async def meeting(self) -> Meeting: ...

    async with httpx.AsyncClient(trust_env=False, event_hooks={"request": [note]}) as client:
        provider = OpenAIProvider(api_key=KEY, base_url=f"{url}/v1", client=client)
        async with TramaiEngine(provider) as engine:
            for _ in range(2):
                with pytest.raises(TruncatedOutputError):
                    await engine.create(Diary).meeting()
    assert ['"format"' in schema for schema in schemas] == [True, False, False]

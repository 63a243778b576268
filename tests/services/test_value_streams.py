import asyncio
import copy
import json
import uuid
from collections.abc import Iterator
from typing import Protocol

import pytest
from pydantic import BaseModel, Field

from tests.support.server import Server, answer
from tests.support.services import Desk, Person, collect
from tramai import (
    ModelResponse,
    Partial,
    ProviderError,
    StructuredOutputError,
    TramaiEngine,
    TruncatedOutputError,
    ai_service,
    operation,
)
from tramai.providers import AnthropicProvider, OpenAIProvider
from tramai.testing import FakeProvider

ANA, BO = '{"name": "Ana", "age": 31}', '{"name": "Bo", "age": 7}'


class Cut(FakeProvider):
    """Streams each reply in pieces of `size` characters."""

    def __init__(self, size, *replies):
        super().__init__(replies)
        self.size = size

    async def stream(self, request):
        response = await self.complete(request)
        for start in range(0, len(response.content), self.size):
            yield response.content[start : start + self.size]
        yield response


class Ticket(BaseModel):
    title: str
    tags: list[str] = ["new"]
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


@ai_service
class Board(Protocol):
    @operation("List them.")
    def tickets(self) -> Iterator[Ticket]: ...

    @operation("List them.")
    def growing(self) -> Iterator[Partial[list[Ticket]]]: ...


async def names_until_error(stream, error):
    names = []
    with pytest.raises(error):
        async for person in stream:
            names.append(person.name)
    return names


async def test_an_item_is_yielded_as_soon_as_it_is_whole():
    has_read = asyncio.Event()

    class Waits(FakeProvider):
        async def stream(self, request):
            for character in f"[{ANA}":
                yield character
            await has_read.wait()
            yield f", {BO}]"
            yield ModelResponse(f"[{ANA}, {BO}]")

    stream = TramaiEngine(Waits()).create(Desk).people("Who?")
    assert (await anext(stream)).name == "Ana"
    has_read.set()
    assert await collect(stream) == [Person(name="Bo", age=7)]


@pytest.mark.parametrize("size", [1, 3, 7, 1000])
@pytest.mark.parametrize("dress", ["{}", "```json\n{}\n```", "See [1]. They are {}."])
async def test_the_result_does_not_depend_on_where_pieces_were_cut(size, dress):
    desk = TramaiEngine(Cut(size, dress.format(f"[{ANA}, {BO}]"), dress.format(ANA))).create(Desk)
    assert [person.name for person in await collect(desk.people("Who?"))] == ["Ana", "Bo"]
    assert (await collect(desk.growing("Who?")))[-1] == Partial(json.loads(ANA), Person(name="Ana", age=31))


async def test_snapshots_never_change_and_hold_no_half_read_number():
    seen = []
    async for snapshot in TramaiEngine(Cut(1, ANA)).create(Desk).growing("Who?"):
        seen.append((snapshot, copy.deepcopy(snapshot)))
    assert all(snapshot == then for snapshot, then in seen)
    assert {snapshot.data.get("age") for snapshot, _ in seen} == {None, 31}
    assert {"name": "An"} in [snapshot.data for snapshot, _ in seen]
    assert [snapshot.value is not None for snapshot, _ in seen] == [False] * (len(seen) - 1) + [True]


async def test_a_stream_is_corrected_only_until_it_has_yielded():
    provider = Cut(4, '[{"name": "Ana"}]', f'[{ANA}, {{"name": "Bo"}}]', "unused")
    stream = TramaiEngine(provider).create(Desk).people("Who?")
    assert (await names_until_error(stream, StructuredOutputError), len(provider.requests)) == (["Ana"], 2)


async def test_a_cut_list_raises_after_its_last_whole_item():
    provider = Cut(4, ModelResponse(f'[{ANA}, {{"na', finish_reason="length"))
    assert await names_until_error(TramaiEngine(provider).create(Desk).people("?"), TruncatedOutputError) == [
        "Ana"
    ]


async def test_items_of_a_draft_are_never_joined_to_the_real_answer():
    stream = TramaiEngine(Cut(4, f"[{ANA}] No, wait.</think>[{BO}, {BO}]")).create(Desk).people("Who?")
    assert await names_until_error(stream, StructuredOutputError) == ["Ana"]


async def test_a_failure_before_the_first_item_is_retried_though_text_had_arrived():
    class Breaks(FakeProvider):
        async def stream(self, request):
            response = await self.complete(request)
            yield response.content
            if len(self.requests) == 1:
                raise ProviderError("Lost.", retryable=True)
            yield response

    desk = TramaiEngine(Breaks(['[{"name": "A', f"[{BO}]"])).create(Desk)
    assert await collect(desk.people("Who?")) == [Person(name="Bo", age=7)]


@pytest.mark.parametrize("provider", [OpenAIProvider, AnthropicProvider])
def test_a_vendors_strict_form_is_undone_and_defaults_apply(provider):
    def reply(request):
        body = request.json
        strict = "response_format" in body
        schema = (body["response_format"]["json_schema"] if strict else body["output_config"]["format"])[
            "schema"
        ]
        (key,) = schema["properties"]
        item = {"title": "Fix", "tags": None, "id": None} if strict else {"title": "Fix"}
        return answer(request, json.dumps({key: [item, item]}))

    with Server(reply) as server, TramaiEngine(provider(base_url=server.url), model="m") as engine:
        board = engine.create(Board)
        for tickets in (list(board.tickets()), list(board.growing())[-1].value):
            assert [(ticket.title, ticket.tags) for ticket in tickets] == [("Fix", ["new"])] * 2

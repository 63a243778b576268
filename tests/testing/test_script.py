import datetime
import math
from typing import Protocol

import pytest

from tests.support.providers import ask
from tramai import ConfigurationError, ProviderError, Stream, TramaiEngine, ai_service, operation, tool
from tramai.testing import FakeProvider, delayed, streamed, tool_call


@tool(name="diary.weekday")
def weekday(name: datetime.date) -> str:
    """The day of the week."""
    return f"{name:%A}"


@ai_service(timeout=0.05)
class Helper(Protocol):
    @operation("Answer.", tools=[weekday])
    async def answer(self) -> str: ...

    @operation("Talk.")
    def talk(self) -> Stream[str]: ...


async def test_tool_calls_run_alone_and_together_with_ids_of_their_own():
    days = [tool_call("diary.weekday", name=datetime.date(2024, 1, day)) for day in (1, 2, 3)]
    fake = FakeProvider([days[0], days[1:], "Done."])
    async with TramaiEngine(fake) as engine:
        assert await engine.create(Helper).answer() == "Done."
    results = [each for each in fake.requests[-1].messages if each.role == "tool"]
    assert [each.content for each in results] == ["Monday", "Tuesday", "Wednesday"]
    assert len({each.tool_call_id for each in results}) == 3


async def test_an_empty_list_is_a_value():
    assert (await ask(FakeProvider([[]]))).content == "[]"


async def test_a_stream_has_the_chosen_pieces_and_a_plain_call_joins_them():
    fake = FakeProvider([streamed("H", delayed(0, "i th"), "ere")] * 2)
    async with TramaiEngine(fake) as engine:
        assert [piece async for piece in engine.create(Helper).talk()] == ["H", "i th", "ere"]
        assert await engine.create(Helper).answer() == "Hi there"


@pytest.mark.parametrize(("end", "why"), [(ProviderError("Cut."), "Cut"), (delayed(math.inf), "Timed out")])
async def test_a_stream_fails_after_its_pieces(end, why):
    pieces = []
    async with TramaiEngine(FakeProvider([streamed("a", "b", end)])) as engine:
        with pytest.raises(ProviderError, match=why):
            async for piece in engine.create(Helper).talk():
                pieces.append(piece)
    assert pieces == ["a", "b"]


async def test_a_hang_times_out_and_is_retried():
    async with TramaiEngine(FakeProvider([delayed(math.inf), delayed(0, "Late.")])) as engine:
        assert await engine.create(Helper).answer() == "Late."


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: tool_call(weekday), "name as text"),
        (lambda: streamed(["a", "b"]), "Each argument"),
        (lambda: delayed("reply", 1), "seconds first"),
        (lambda: delayed(math.nan), "seconds first"),
        (lambda: FakeProvider(streamed("a")), "in a list"),
    ],
)
def test_a_mistake_in_a_script_is_refused_at_once(mistake, fix):
    with pytest.raises(ConfigurationError, match=fix):
        mistake()

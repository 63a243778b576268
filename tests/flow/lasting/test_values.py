"""What JSON would lose of a value reaches the next stage."""

import dataclasses
import random
from datetime import UTC, datetime, time, timedelta
from typing import Annotated, NamedTuple, Protocol
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, RootModel
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from tests.support.flows import chain
from tramai import Document, Image, Result, TramaiEngine, ai_service, operation
from tramai.flow import END, START, Flow, FlowRunner, RunError
from tramai.flow.values import Codec, as_json, restored, stored
from tramai.testing import FakeProvider

PARIS = ZoneInfo("Europe/Paris")
AT = datetime(2025, 3, 29, 9, tzinfo=PARIS)
PNG = Image.from_bytes(b"\x89PNG\r\n\x1a\n\x00\xff")


class Patch(BaseModel):
    model_config = ConfigDict(frozen=True)
    at: datetime | None = None
    owner: str | None = None


class Slot(NamedTuple):
    at: datetime


class Row(TypedDict):
    name: str
    at: datetime


@dataclasses.dataclass(frozen=True, slots=True)
class Plan:
    patches: tuple[Patch, ...]


def through_a_journal(data):
    return restored(from_json(to_json(stored("output", data))), "output")


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (datetime, AT),
        (datetime, datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=PARIS)),  # the hour that comes twice
        (time, time(9, tzinfo=PARIS)),
        (set[datetime], {AT}),
        (dict[datetime, list[datetime]], {AT: [AT]}),
        (Slot, Slot(AT)),
        (Row, {"name": "a", "at": AT}),
        (Plan, Plan((Patch(at=AT),))),
        (RootModel[list[datetime]], RootModel[list[datetime]]([AT])),
        (list[Image | None], [PNG, None]),
        (Document, Document.from_bytes(b"%PDF-1.7\n\xe2\xe3", name="a.pdf")),
    ],
)
def test_a_value_comes_back_as_it_was(kind, value):
    codec = Codec(kind)
    for data in (codec.dump(value), as_json(value)):
        again = codec.load(through_a_journal(data))
        assert (again, repr(again)) == (value, repr(value))


def test_a_text_document_is_still_stored_as_text():
    assert Codec(Document).dump(Document.from_bytes(b"Hello", name="a.txt"))["data"] == "Hello"


def test_a_zone_that_a_validator_chose_stands():
    in_utc = Codec(Annotated[datetime, AfterValidator(lambda at: at.astimezone(UTC))])
    assert in_utc.load(Codec(datetime).dump(AT)).tzinfo is UTC


def test_random_patches_keep_their_unset_fields():
    chance, codec = random.Random(1), Codec(dict[str, list[Patch]])

    def patch():
        return Patch(
            **dict(chance.sample([("at", chance.choice([AT, None])), ("owner", None)], chance.randrange(3)))
        )

    for _ in range(50):
        value = {key: [patch() for _ in range(chance.randrange(4))] for key in chance.sample("abcd", 3)}
        again = codec.load(through_a_journal(codec.dump(value)))
        assert codec._adapter.dump_python(again, exclude_unset=True) == codec._adapter.dump_python(
            value, exclude_unset=True
        )


async def test_zones_and_unset_fields_survive_maps_pauses_joins_and_resumes(serve):
    flow = Flow("move", input=Patch, output=list[Patch])

    @flow.stage
    async def postpone(patches: list[Patch]) -> list[Patch]:
        return [each.model_copy(update={"at": each.at + timedelta(days=1)}) for each in patches]

    ask = flow.pause("ask", input=Patch, output=Patch)
    flow.route(START, each=lambda patch: [patch, patch], to=ask, join=postpone)
    runner = await serve(flow)
    paused = await runner.run(flow, Patch(at=AT), run_id="r")
    done = await runner.resume(flow, "r", answers={each.id: each.value for each in paused.requests})
    assert [(f"{each.at:%H:%M %Z}", each.model_fields_set) for each in done.output] == [
        ("09:00 CEST", {"at"})
    ] * 2
    assert (await runner.journal("r")).outputs["postpone#1"][0] == {
        "at": "2025-03-30T09:00:00+02:00",
        "owner": None,
    }


async def test_a_definitions_path_keeps_a_zone():
    async def zone(at: datetime) -> str:
        return str(at.tzinfo)

    async def propose(_: None) -> Patch:
        return Patch(at=AT)

    routes = [{"from": "START", "to": "propose"}, {"from": "propose", "to": "zone", "send": "at"}]
    spec = {"name": "f", "stages": {"propose": "propose", "zone": "zone"}, "routes": routes}
    flow = Flow.from_spec(spec, stages={"propose": propose, "zone": zone})
    assert (await FlowRunner().run(flow, None)).output == "Europe/Paris"


async def test_the_same_call_finds_its_run_though_a_default_differs():
    class Order(BaseModel):
        token: float = Field(default_factory=random.random)

    flow, runner = Flow("order", input=Order, output=Order), FlowRunner()
    flow.route(START, to=END)
    first = await runner.run(flow, Order(), run_id="r")
    assert (await runner.run(flow, Order(), run_id="r")).output == first.output


@pytest.mark.parametrize("name", ["समीक्षा", "மதிப்பாய்வு", "อนุมัติ", "نامه\u200cها"])
async def test_a_name_may_be_in_any_script(name):
    flow = chain(lambda text: len(text), name=name, stage={"name": name})
    assert (await FlowRunner().run(flow, "abc")).output == 3
    assert flow.to_mermaid()


async def test_a_default_that_was_filled_in_place_is_another_input():
    class Basket(BaseModel):
        items: list[str] = []

    flow, runner, full = Flow("order", input=Basket), FlowRunner(), Basket()
    flow.route(START, to=END)
    await runner.run(flow, Basket(), run_id="r")
    full.items.append("pen")
    with pytest.raises(RunError, match="another input"):
        await runner.run(flow, full, run_id="r")


async def test_a_sub_flow_keeps_the_defaults_that_it_began_with():
    class Order(BaseModel):
        token: float = Field(default_factory=random.random)

    inner, flow, runner = Flow("inner", input=Order), Flow("outer"), FlowRunner()
    inner.route(START, to=inner.pause("ask"))
    inner.route("ask", to=END, send=lambda _, context: context.input.token)
    flow.route(START, to=flow.include(inner))
    [request] = (await runner.run(flow, {}, run_id="r")).requests
    assert (await runner.resume(flow, "r", answers={request.id: 1})).output == request.value["token"]


async def test_a_prompt_shows_a_zoned_datetime_as_any_other_text():
    async def propose(_: None) -> Patch:
        return Patch(at=AT)

    stages = {"propose": "propose", "write": {"prompt": "At {{ at }}."}}
    routes = [{"from": "START", "to": "propose"}, {"from": "propose", "to": "write"}]
    flow = Flow.from_spec({"name": "f", "stages": stages, "routes": routes}, stages={"propose": propose})
    provider = FakeProvider(["ok"])
    await FlowRunner(TramaiEngine(provider, model="m")).run(flow, None)
    assert provider.requests[0].messages[-1].content == "At 2025-03-29T09:00:00+01:00."


@ai_service(model="m")
class Desk(Protocol):
    @operation("Answer.")
    async def ask(self) -> Result[str]: ...


async def test_a_result_passes_between_stages():
    async def give(_, desk: Desk) -> Result[str]:
        return await desk.ask()

    async def take(result: Result[str]) -> list[str]:
        return [result.value, result.report.route]

    runner = FlowRunner(TramaiEngine(FakeProvider(["ok"])))
    assert (await runner.run(chain(give, take), None)).output == ["ok", "fake:m"]


def test_a_generator_of_files_is_refused_and_not_cut_short():
    with pytest.raises(ValueError, match="Give a list"):
        as_json(each for each in [1, PNG, 2])

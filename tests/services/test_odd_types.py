"""Types and arguments that pydantic alone would silently get wrong."""

import asyncio
import dataclasses
import datetime
import functools
import json
from collections.abc import AsyncIterator
from typing import Annotated, Literal, Protocol, TypeVar

import pytest
from pydantic import AfterValidator, AliasChoices, AliasPath, BaseModel, Field, TypeAdapter, model_validator

from tests.support.services import Desk, Person, collect
from tramai import (
    ConfigurationError,
    Image,
    Message,
    Result,
    TramaiEngine,
    TramaiError,
    ai_service,
    operation,
    with_options,
)
from tramai.service.inputs.history import checked_history
from tramai.testing import FakeProvider, tool_call
from tramai_structured import ParseError, from_schema, parse, schema
from tramai_structured.reader import Reader
from tramai_structured.strict import strict_form

T = TypeVar("T")
PHOTO = Image.from_bytes(b"\x89PNG\r\n\x1a\n")


@ai_service
class Clerk(Protocol):
    @operation("Read.")
    def read(self, shape: type[T]) -> T: ...

    @operation("Read.")
    async def aread(self, shape: type[T]) -> T: ...

    @operation("Read.")
    def each(self, shape: type[T]) -> AsyncIterator[T]: ...


def sent(template, value):
    @ai_service
    class Viewer(Protocol):
        @operation(template)
        def see(self, value: object) -> str: ...

    provider = FakeProvider(["Seen."])
    with TramaiEngine(provider) as engine:
        engine.create(Viewer).see(value)
    return provider.requests[0].messages[-1]


def test_a_table_class_is_validated_and_can_be_stored():
    sqlmodel = pytest.importorskip("sqlmodel")

    class Spare(sqlmodel.SQLModel, table=True):
        id: int | None = sqlmodel.Field(default=None, primary_key=True)
        count: int = sqlmodel.Field(ge=0)
        made: datetime.date

    class Order(BaseModel):
        first: Spare
        others: list[Spare] = []

    with pytest.raises(ParseError, match=r"first\.count"):
        parse('{"first": {"count": -1, "made": "2026-03-04"}}', Order)
    spare = parse('{"first": {"count": "3", "made": "2026-03-04"}}', Order).first
    assert (type(spare), spare.made.year, spare.model_fields_set) == (Spare, 2026, {"count", "made"})
    database = sqlmodel.create_engine("sqlite://")
    Spare.__table__.create(database)
    with sqlmodel.Session(database) as session:
        session.add(spare)
        assert session.exec(sqlmodel.select(Spare.count)).all() == [3]
    database.dispose()


@pytest.mark.parametrize("kind", ["async", "blocking", "items", "parse"])
async def test_async_validators_run_at_any_depth(kind):
    loops = []

    async def lower(text):
        loops.append(asyncio.get_running_loop())
        return text.lower()

    class Query(BaseModel):
        sql: Annotated[str, AfterValidator(lower)]

        @model_validator(mode="after")
        async def only_reads(self):
            if not self.sql.startswith("select"):
                raise ValueError("only SELECT is allowed")
            return self

    class Plan(BaseModel):
        query: Query

    bad, good = {"query": {"sql": "DROP"}}, {"query": {"sql": "SELECT"}}
    provider = FakeProvider([json.dumps([good])] if kind == "items" else [bad, good])
    async with TramaiEngine(provider) as engine:
        clerk = engine.create(Clerk)
        if kind == "async":
            plan = await clerk.aread(Plan)
            assert set(loops) == {asyncio.get_running_loop()}
            assert "only SELECT" in provider.requests[1].messages[-1].content
        elif kind == "items":
            [plan] = await collect(clerk.each(Plan))
        else:
            plan = (
                parse(json.dumps(good), Plan)
                if kind == "parse"
                else await asyncio.to_thread(clerk.read, Plan)
            )
    assert (type(plan), type(plan.query), plan.query.sql) == (Plan, Query, "select")


async def test_an_async_validator_runs_behind_an_object_a_decorator_or_a_lambda():
    async def double(number, factor=2):
        return number * factor

    class Doubler:
        async def __call__(self, number):
            return number * 2

    @functools.wraps(double)
    def decorated(number):
        return double(number)

    async with TramaiEngine(FakeProvider(["1"] * 3)) as engine:
        for check in (Doubler(), decorated, lambda number: double(number, 2)):
            assert await engine.create(Clerk).aread(Annotated[int, AfterValidator(check)]) == 2


async def test_the_deadline_cancels_an_async_validator():
    ended = asyncio.Event()

    async def hang(value):
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    async with TramaiEngine(FakeProvider(["1"])) as engine:
        with pytest.raises(TramaiError, match="validated"):
            await with_options(engine.create(Clerk), deadline=0.5).aread(Annotated[int, AfterValidator(hang)])
        await ended.wait()


@pytest.mark.parametrize("alias", [AliasPath("address", "city"), AliasChoices(AliasPath("address", "city"))])
@pytest.mark.parametrize("reply", [{"city": "Oslo"}, {"address": {"city": "Oslo"}}])
def test_a_field_with_an_alias_path_is_read_where_the_schema_shows_it(alias, reply):
    class Customer(BaseModel):
        id: int
        city: str | None = Field(None, validation_alias=alias)

    class Account(BaseModel):
        owner: Customer

    assert "city" in schema(Customer)["properties"]
    assert parse(json.dumps({"owner": {"id": 1, **reply}}), Account).owner.city == "Oslo"


@pytest.mark.parametrize(
    "tail",
    [', "city" "Oslo"}', ", city: Oslo}", ' "city" = "Oslo"}', ', "city: "Oslo"}', ', "city" "Oslo"', ', "ci',
     '\ncity = "Oslo"\n}', ', "city"}', ', "home" {"city" "Oslo"}}'],
)  # fmt: skip
def test_an_object_that_was_closed_before_a_broken_field_is_refused(tail):
    with pytest.raises(ParseError):
        parse('{"name": "Ada", "age": 30}' + tail, Person)


@pytest.mark.parametrize(
    "tail", ["}", ', as "Ada" is the name.', "\n\nI hope that helps :}", ', "Ada" being it']
)
def test_prose_after_an_object_is_still_no_field(tail):
    assert parse('{"name": "Ada", "age": 30}' + tail, Person).age == 30


def test_a_tag_may_be_null_or_absent_only_where_the_member_is_clear():
    class Card(BaseModel):
        kind: Literal["card"] = "card"
        number: str

    class Bank(BaseModel):
        kind: Literal["bank"] = "bank"
        account: str

    class Voucher(BaseModel):
        kind: Literal["voucher"] = "voucher"
        number: str

    clear = Reader(list[Annotated[Card | Bank, Field(discriminator="kind")]])
    form, reply = strict_form(clear.schema, "openai"), '{"value": [{"kind": null, "account": "X"}]}'
    assert clear.parse(reply, form) == clear.parse('[{"account": "X"}]') == [Bank(account="X")]
    assert json.loads(form.restore(reply)) == [{"kind": "bank", "account": "X"}]
    unclear = Reader(Annotated[Card | Voucher, Field(discriminator="kind")])
    assert all(
        "kind" in each["required"]
        for each in strict_form(unclear.schema, "anthropic").schema["$defs"].values()
    )
    with pytest.raises(ParseError):
        unclear.parse('{"number": "1"}')


def test_a_type_from_a_schema_gives_plain_data_and_is_repaired():
    pytest.importorskip("regress")
    point = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
    line = from_schema({"properties": {"a": point, "b": {"$ref": "#/properties/a"}}, "required": ["b"]})
    label = from_schema({"enum": ["billing", "delivery"]})
    with TramaiEngine(FakeProvider([{"b": {}}, {"b": {"x": 2}}, "Billing."])) as engine:
        assert engine.create(Clerk).read(line) == {"b": {"x": 2}}
        assert engine.create(Clerk).read(label) == "billing"
    assert parse('[{"b": {"x": 1}}]', list[line]) == [{"b": {"x": 1}}]
    assert strict_form(schema(list[line]), "openai") is not None
    with pytest.raises(ValueError, match="not within it"):
        from_schema({"$ref": "other.json"})


@pytest.mark.parametrize("depth", range(8))
def test_a_schema_that_only_refers_to_itself_is_an_error_wherever_the_stack_runs_out(depth):
    pytest.importorskip("regress")
    endless = from_schema({"if": {"$ref": "#"}})

    def below(levels):
        return below(levels - 1) if levels else parse("1", endless)

    with pytest.raises(ParseError, match="refers to itself"):
        below(depth)


def test_a_nested_image_is_attached_if_the_prompt_shows_it():
    @dataclasses.dataclass
    class Listing:
        caption: str
        photo: Image

    class Ad(BaseModel):
        listing: Listing
        scan: Image = Field(Image.from_url("https://example.org/scan.png"), exclude=True)

    listing = Listing("Front", PHOTO)
    for template, value, text in [
        ("See.", ["Front", PHOTO], '["Front","(attached)"]'),
        ("{{ value }}", Ad(listing=listing), '{"listing":{"caption":"Front","photo":"(attached)"}}'),
        ("{{ value.photo }}", listing, "(attached)"),
    ]:
        message = sent(template, value)
        assert message.content.endswith(text) and message.attachments == (PHOTO,)
    assert not sent("{{ value.caption }}", listing).attachments


def test_sets_are_sent_in_one_order():
    class Palette(BaseModel):
        colours: set[str]

    letters = "abcdefgh"
    palette, listed = Palette(colours=set(letters)), json.dumps(list(letters), separators=(",", ":"))
    assert sent("{{ value }}", [{"p": palette}]).content == f'[{{"p":{{"colours":{listed}}}}}]'
    assert sent("{{ value.colours|join }}", palette).content == sent("{{ value|join }}", set(letters)).content
    assert sent("{% for c in value %}{{ c }}{% endfor %}", set(letters)).content == letters
    assert sent("{{ value }}", {0, 8}).content == sent("{{ value }}", {8, 0}).content


@pytest.mark.parametrize(
    "value",
    ["a \ud835 b", {"k": ["a \ud835 b"]}, Person(name="x", age=1).model_copy(update={"name": "a \ud835 b"})],
    ids=list("123"),
)
def test_half_a_surrogate_pair_is_replaced(value):
    assert "a \ufffd b" in sent("{{ value }}", value).content


def test_it_is_replaced_in_a_history_too():
    assert checked_history("history", [Message("user", "a \ud835")]) == [Message("user", "a \ufffd")]


def test_a_value_that_holds_itself_is_refused_unless_only_a_part_is_printed():
    value = {"name": "Ada", "friends": []}
    value["friends"] += [value, value]
    assert sent("{{ value.name }} (attached)", value).content == "Ada (attached)"
    with pytest.raises(ConfigurationError, match="holds itself"):
        sent("{{ value }}", value)


async def test_a_result_survives_json():
    def clock() -> str:
        return "Noon."

    async with TramaiEngine(FakeProvider([tool_call("clock"), "Noon."])) as engine:
        result = await with_options(engine.create(Desk), tools=[clock]).reported("Time?")
    adapter = TypeAdapter(Result[str])
    assert adapter.validate_json(adapter.dump_json(result)) == adapter.validate_python(result) == result
    assert "tool_calls" in json.dumps(adapter.json_schema(mode="serialization"))


def test_a_url_in_a_models_own_field_is_attached():
    class Claim(BaseModel):
        photo: Image

    photo = Image.from_url("https://example.org/a.png")
    message = sent("{{ value }}", Claim(photo=photo))
    assert (message.content, list(message.attachments)) == ('{"photo":"(attached)"}', [photo])

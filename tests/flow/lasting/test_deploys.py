"""Open runs under a changed flow."""

import contextlib
import dataclasses
from typing import Literal

import pytest
from pydantic import BaseModel, Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from tests.support.flows import same
from tramai import call_options
from tramai.flow import (
    END,
    START,
    Completed,
    Flow,
    FlowRunner,
    Paused,
    PostgresRunStore,
    RunError,
    SqliteRunStore,
    deploys,
)

FIELDS = {"total": (int, ...), "kind": (Literal["book", "pen"], "book")}


def define(change=None, model="Order", **fields):
    Order = create_model(model, **{name: each for name, each in (FIELDS | fields).items() if each})
    flow = Flow("order")

    async def price(total: int) -> Order:
        return Order(total=total)

    async def pay(order: Order) -> str:
        return f"paid {order.total}"

    approve = flow.pause("approve", input=Order, output=bool, timeout=99 if change == "error route" else None)
    first = (
        flow.pause("price")
        if change == "kind"
        else flow.stage(price, name="cost" if change == "removed" else None)
    )
    flow.route(START, to=first)
    if change == "route in front":
        flow.route(first, when=lambda _: True, to=END)
    flow.route(first, to=approve, **({"send": lambda _: Order(total=0)} if change == "send" else {}))
    flow.route(approve, to=flow.stage(pay), send=lambda _, context: context.received)
    if change == "stage":
        flow.route("pay", to=flow.stage(lambda text: text.upper(), name="shout"))
    if change == "error route":
        flow.route(approve, on_error="timeout", to=END)
    return flow


@pytest.fixture(params=["in process", "sqlite", "postgres"])
async def runner(request, tmp_path):
    stores = {
        "in process": contextlib.nullcontext,
        "sqlite": lambda: SqliteRunStore(tmp_path / "runs.db"),
        "postgres": lambda: PostgresRunStore(request.getfixturevalue("postgres_url")),
    }
    with stores[request.param]() as runs:
        runner = FlowRunner(runs=runs)
        await runner.run(define(), 50, run_id="r")
        yield runner


@pytest.mark.parametrize(
    ("changed", "output"),
    [
        ({"note": (str | None, None)}, "paid 50"),
        ({"kind": (Literal["book", "pen", "ink"], "book")}, "paid 50"),
        ({"model": "Purchase"}, "paid 50"),
        ({"change": "stage"}, "PAID 50"),
        ({"change": "error route"}, "paid 50"),
        ({"change": "route in front"}, "paid 50"),
        ({"change": "send"}, "paid 50"),
    ],
)
async def test_a_run_migrates_and_then_belongs_to_the_new_flow(runner, changed, output):
    flow = define(**changed)
    with pytest.raises(RunError, match="migrate=True"):
        await runner.resume(flow, "r")
    assert [each.verdict for each in await runner.compatibility(flow)] == ["migrates"]
    assert isinstance(await runner.resume(flow, "r", migrate=True), Paused)
    assert [each.verdict for each in await runner.compatibility(flow)] == ["same"]
    assert (await runner.resume(flow, "r", answers={"approve#1": True})).output == output
    assert "approve" in (await runner.journal("r")).to_html()


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        ({"change": "removed"}, "'price#1' is recorded, but there is no stage"),
        ({"change": "kind"}, "'price#1' is recorded as a stage"),
        ({"note": (str, ...)}, "'price#1' .* note: Field required"),
        ({"kind": None}, "'price#1' .* kind would be dropped"),
        ({"total": (int, Field(gt=100))}, "'price#1' .* total: Input should be greater"),
    ],
)
async def test_a_run_that_cannot_migrate_is_refused_untouched(runner, changed, reason):
    flow, before = define(**changed), await runner.journal("r")
    with pytest.raises(RunError, match=reason) as refusal:
        await runner.resume(flow, "r", answers={"approve#1": True}, migrate=True)
    [found] = await runner.compatibility(flow)
    assert found.verdict == "stuck"
    assert found.reason in str(refusal.value)
    assert await runner.journal("r") == before


async def test_a_wrong_answer_leaves_a_run_unmigrated(runner):
    with pytest.raises(RunError, match="not valid"):
        await runner.resume(define("stage"), "r", answers={"approve#1": "maybe"}, migrate=True)
    assert (await runner.resume(define(), "r", answers={"approve#1": True})).output == "paid 50"


async def test_compatibility_covers_the_open_runs_of_every_namespace(runner):
    with call_options(namespace="acme"):
        await runner.run(define(), 5, run_id="small")
        await runner.run(define(), 5, run_id="done")
        await runner.cancel("done")
    found = await runner.compatibility(define(total=(int, Field(gt=10))))
    assert [(each.namespace, each.run_id, each.verdict) for each in found] == [
        (None, "r", "migrates"),
        ("acme", "small", "stuck"),
    ]


def forked(*, longer=False, join=END, max_steps=50):
    flow = Flow("forked", max_steps=max_steps)
    flow.route(
        START, to=[flow.stage(same), flow.pause("ask")], join=(join and END) or flow.stage(same, name="join")
    )
    if longer:
        flow.route("same", to=(more := flow.stage(lambda _: "more", name="more")))
        flow.route("ask", to=more)
    return flow


async def test_a_branch_that_had_ended_stays_so_and_a_recorded_join_must_exist():
    runner = FlowRunner()
    [request] = (await runner.run(forked(), 1, run_id="r")).requests
    with pytest.raises(RunError, match=r"'START#1' took the route .* joined at 'END', which is gone"):
        await runner.resume(forked(join=None), "r", migrate=True)
    done = await runner.resume(forked(longer=True), "r", answers={request.id: 2}, migrate=True)
    assert done.output == [1, "more"]


async def test_a_run_that_found_no_route_goes_on_with_the_added_one():
    def grading(has_last):
        flow = Flow("grade")
        flow.route(START, to=flow.stage(same))
        flow.route("same", when=lambda points: points > 5, to=END)
        if has_last:
            flow.route("same", to=END, send=lambda _: "low")
        return flow

    runner = FlowRunner()
    assert "migrate=True" in (await runner.run(grading(False), 1, run_id="r")).failure.message
    assert (await runner.resume(grading(True), "r", migrate=True)).output == "low"


async def test_a_name_migrates_to_the_registered_flow(runner):
    runner.register(define())
    runner.register(define("stage"))
    assert (await runner.resume("order", "r", answers={"approve#1": True}, migrate=True)).output == "PAID 50"


async def test_another_default_or_another_pydantic_strands_no_run(serve, monkeypatch):
    old = define()
    old.check()
    monkeypatch.setattr(GenerateJsonSchema, "int_schema", lambda *_: {"type": "integer", "format": "new"})
    new = define(kind=(Literal["pen", "book"], "pen"))
    assert new._graph().fingerprint != old._graph().fingerprint
    runner = await serve(new)
    await runner.run(old, 50, run_id="r")
    assert (await runner.resume(new, "r", answers={"approve#1": True})).output == "paid 50"


def test_a_change_deep_in_a_type_is_a_change():
    def signature(kind):
        @dataclasses.dataclass
        class Tree:
            leaves: dict[str, list[kind | None]]
            parent: "Tree | None" = None

        flow = Flow("f", input=Tree)
        flow.route(START, to=END)
        return flow._graph().signature

    assert signature(int) == signature(int) != signature(str)


async def test_a_first_release_run_goes_on_if_its_outline_matches_and_its_values_fit(monkeypatch):
    runner, identity = FlowRunner(), deploys.identity

    def first_release(graph):
        return {key: each for key, each in identity(graph).items() if key != "signature"} | {
            "fingerprint": "x"
        }

    with monkeypatch.context() as patch:
        patch.setattr("tramai.flow.lifecycle.identity", first_release)
        await runner.run(define(), 50, run_id="r")
    for flow in (define("stage"), define(note=(str, ...))):
        with pytest.raises(RunError, match="other names"):
            await runner.resume(flow, "r")
    assert isinstance(await runner.resume(define(), "r", answers={"approve#1": True}), Completed)


async def test_a_send_that_a_migration_adds_mends_a_refused_input():
    def counting(**route):
        async def count(number: int) -> int:
            return number

        flow = Flow("count")
        flow.route(START, to=flow.stage(count), **route)
        return flow

    runner = FlowRunner()
    assert (await runner.run(counting(), "abc", run_id="r")).failure.code == "invalid_input"
    assert (await runner.resume(counting(send=len), "r", migrate=True)).output == 3


async def test_recovery_never_migrates_back(runner):
    await runner.resume(define("stage"), "r", migrate=True)
    await runner.answer(define("stage"), "r", "approve#1", True)
    runner.register(define())
    assert await runner.recover(migrate=True) == []
    runner.register(define("stage"))
    assert [each.output for each in await runner.recover(migrate=True)] == ["PAID 50"]


async def test_a_stored_answer_must_fit_the_new_flow():
    def asking(kind):
        flow = Flow("ask")
        flow.route(START, to=flow.pause("ask", output=kind))
        return flow

    runner = FlowRunner()
    await runner.run(asking(str), 1, run_id="r")
    await runner.answer(asking(str), "r", "ask#1", "5")
    with pytest.raises(RunError, match=r"stored answer to 'ask#1' .* would be changed"):
        await runner.resume(asking(int), "r", migrate=True)
    assert (await runner.resume(asking(str | None), "r", migrate=True)).output == "5"


class Verdict(BaseModel):
    ok: bool


class LimitedVerdict(Verdict):
    up_to: int | None = None


@pytest.mark.parametrize("answer", [LimitedVerdict(ok=True), LimitedVerdict(ok=True, up_to=50)])
async def test_an_old_worker_takes_a_new_flows_answer_only_if_it_loses_nothing_of_it(answer):
    old, new = Flow("pay"), Flow("pay")
    for flow, kind in ((old, Verdict), (new, LimitedVerdict)):
        flow.route(START, to=flow.pause("ask", output=kind))
    (runner := FlowRunner()).register(old)
    await runner.run(old, 1, run_id="r")
    await runner.answer(new, "r", "ask#1", answer)
    assert len(await runner.recover()) == (answer.up_to is None)
    if answer.up_to is not None:
        with pytest.raises(RunError, match=r"up_to would be dropped.*migrate=True"):
            await runner.resume(old, "r")
        runner.register(new)
        assert [each.output for each in await runner.recover(migrate=True)] == [answer.model_dump()]


async def test_a_run_is_stuck_if_an_open_step_no_longer_takes_the_output_that_it_was_given():
    async def load(_):
        return {"ok": True, "note": "unused"}

    async def old(verdict: Verdict):
        raise ValueError

    async def wider(verdict: LimitedVerdict): ...

    async def stricter(verdict: list[int]): ...

    flows = [Flow("pay") for _ in range(3)]
    for flow, function in zip(flows, (old, wider, stricter), strict=True):
        flow.route(START, to=flow.stage(load))
        flow.route("load", to=flow.stage(function, name="pay"))
    await (runner := FlowRunner()).run(flows[0], 1)
    found = [run for flow in flows for run in await runner.compatibility(flow)]
    assert [run.verdict for run in found] == ["same", "migrates", "stuck"]
    assert "passed on to 'pay#1'" in found[2].reason

"""A resume uses what route functions gave the first time."""

import itertools

import pytest

from tests.support.flows import failure_of, same
from tramai.flow import END, START, Failed, Flow, FlowRunner
from tramai.flow.execute.execution import Execution


async def test_what_was_sent_and_remembered_stands(serve):
    calls, flow = itertools.count(), Flow("refund")
    draft, approve = flow.stage(same), flow.pause("approve")
    flow.route(START, to=draft, send=lambda total: total // 2 + next(calls), remember=lambda _: next(calls))
    flow.route(draft, to=approve, send=lambda amount: [amount, next(calls)])
    flow.route(approve, to=END, send=lambda _, context: [context.received, context.notes])
    runner = await serve(flow)
    [request] = (await runner.run(flow, 100, run_id="r")).requests
    done = await runner.resume(flow, "r", answers={request.id: True})
    assert (request.value, done.output, next(calls)) == ([51, 2], [[51, 2], [0]], 3)


async def test_a_map_does_each_item_once_though_their_order_changes(serve):
    order, mailed, flow = list("abcd"), [], Flow("mail")

    @flow.stage
    async def mail(team: str) -> str:
        if len(mailed) == 2 and order[0] == "a":
            raise ConnectionError
        mailed.append(team)
        return team

    flow.route(START, each=lambda _: order, to=mail, join=END, limit=1)
    runner = await serve(flow)
    assert isinstance(await runner.run(flow, None, run_id="r"), Failed)
    order.reverse()
    assert (await runner.resume(flow, "r")).output == mailed == list("abcd")


async def test_only_a_refused_item_is_worked_out_again(serve):
    items, flow = [1, "two", 3], Flow("add")

    @flow.stage
    async def keep(number: int) -> int:
        return number

    flow.route(START, each=lambda _: items, to=keep, join=END, limit=1)
    runner = await serve(flow)
    assert failure_of(await runner.run(flow, None, run_id="r")) == ("invalid_input", "START#1/1/keep#1")
    items[:] = [1, 3]
    assert failure_of(await runner.resume(flow, "r")) == ("route_error", "START#1")


@pytest.mark.parametrize("mended", [[10, 2, 30], [3, 1, 2]])
async def test_the_accepted_items_of_a_mended_map_stand(mended):
    items, flow, runner = [1, "two", 3], Flow("add"), FlowRunner()

    @flow.stage
    async def keep(number: int) -> int:
        return number

    flow.route(START, each=lambda _: items, to=keep, join=END, limit=1)
    await runner.run(flow, None, run_id="r")
    items[:] = mended
    assert (await runner.resume(flow, "r")).output == [1, 2, 3]


@pytest.mark.parametrize("target", ["stage", "END"])
async def test_a_send_that_was_refused_can_be_mended(serve, target):
    sent, flow = ["one"], Flow("count", output=int)

    async def keep(number: int) -> int:
        return number

    flow.route(START, to=flow.stage(keep) if target == "stage" else END, send=lambda _: sent[0])
    runner = await serve(flow)
    assert isinstance(await runner.run(flow, None, run_id="r"), Failed)
    sent[0] = 1
    assert (await runner.resume(flow, "r")).output == 1


async def test_a_handled_failure_of_a_route_stands():
    matches, flow, runner = [], Flow("sort"), FlowRunner()
    first, ask = flow.stage(same), flow.pause("ask")
    flow.route(START, to=first)
    flow.route(first, when=lambda _: matches, to=END)
    flow.route(first, on_error="no_route", to=ask)
    await runner.run(flow, "unsorted", run_id="r")
    matches.append(True)
    assert (await runner.resume(flow, "r", answers={"ask#1": "by hand"})).output == "by hand"


async def test_an_old_journal_gives_its_pauses_their_values_and_the_other_items_the_rest(monkeypatch):
    order, paid, flow, runner = [10, 20, 30], [], Flow("pay"), FlowRunner(recording="replay")

    @flow.stage
    async def pay(amount: int) -> int:
        if len(paid) == 1 and order[0] == 10:
            raise ConnectionError
        paid.append(amount)
        return amount

    flow.route(START, each=lambda _: order, to=pay, join=END, limit=1)
    with monkeypatch.context() as patch:
        patch.setattr(Execution, "records_values", False)  # as the first release wrote its routes
        await runner.run(flow, None, run_id="r")
    order.reverse()
    assert (await runner.resume(flow, "r")).output == paid == [10, 20, 30]


@pytest.mark.parametrize("trouble", ["stage_error", "rejected"])
async def test_a_stage_that_must_not_run_twice_needs_force_after_any_failure(serve, trouble):
    charges, flow = [], Flow("pay")

    @flow.stage(rerun=False, validate=lambda count: count > 1)
    async def charge(amount: int) -> int:
        charges.append(amount)
        if trouble == "stage_error" and len(charges) == 1:
            raise ConnectionError("The reply was lost.")
        return len(charges)

    flow.route(START, to=charge)
    runner = await serve(flow)
    assert failure_of(await runner.run(flow, 5, run_id="r")) == (trouble, "charge#1")
    for _ in range(2):
        again = await runner.resume(flow, "r")
        assert (failure_of(again), again.failure.message.count("force=True")) == ((trouble, "charge#1"), 1)
    assert (await runner.resume(flow, "r", force=True)).output == 2


async def test_temporal_keeps_a_large_map_once(queue):
    flow = Flow("large")

    @flow.stage
    async def measure(text: str) -> int:
        return len(text)

    flow.route(START, each=lambda n: [f"{i}" * 900_000 for i in range(n)], to=measure, join=END)
    runner = await queue.serve(flow, max_cached_workflows=0)
    assert (await runner.run(flow, 5, run_id="r")).output == [900_000] * 5
    history = await queue.client.get_workflow_handle(f"tramai:{queue.name}:r").fetch_history()
    assert sum(event.ByteSize() for event in history.events) < 4_600_000
    assert len((await runner.journal("r")).events[1].data["sent"]) == 5

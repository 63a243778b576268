import asyncio

import pytest

from tests.support.flows import chain, failure_of, hang, same
from tramai.flow import END, START, Failure, Flow, StageContext
from tramai_memory import InMemorySessionStore


def writes(key, value=1):
    def write(given, context: StageContext):
        context.session[key or f"key{given}"] = value
        return given

    return write


async def test_the_first_matching_route_wins_and_a_loop_remembers(run):
    flow = Flow("count", input=int)

    @flow.stage
    def step(n: int, context: StageContext) -> int:
        assert (len(context.notes), context.step_id) == (context.visit - 1, f"step#{context.visit}")
        return n + 1

    flow.route(START, when=lambda n: n < 0, to=END, send=lambda _: "negative")
    flow.route(START, to=step)
    flow.route(
        step, when=lambda n: n >= 3, to=END, send=lambda n, context: [context.input, context.received, n]
    )
    flow.route(step, to=step, remember=lambda n: f"saw {n}")
    result = await run(flow, 0)
    assert (result.output, result.notes) == ([0, 2, 3], ["saw 1", "saw 2"])
    assert (await run(flow, -1)).output == "negative"
    assert step(1, StageContext(step_id="step#1")) == 2


@pytest.mark.parametrize(
    ("route", "code"),
    [
        ({"when": lambda _: False}, "no_route"),
        ({"when": lambda n: 1 / 0}, "route_error"),
        ({"when": lambda n, context: context.session.update(a=1)}, "route_error"),
        ({"to": ["same"], "pick": lambda _: "other", "join": END}, "no_route"),
        ({"to": "same", "each": lambda _: "text", "join": END}, "route_error"),
    ],
)
async def test_a_route_that_cannot_be_taken_fails_the_run(run, route, code):
    flow = chain(same)
    flow.route("same", **{"to": END, **route})
    assert failure_of(await run(flow, 1)) == (code, "same#1")


async def test_max_steps_counts_along_one_path(run):
    loop = chain(same, max_steps=3)
    loop.route("same", when=lambda _: False, to=END)
    loop.route("same", to="same")
    assert failure_of(await run(loop, 1)) == ("max_steps", "same#4")

    wide = Flow("wide", max_steps=2)
    wide.route(
        START, to=wide.include(chain(same, writes(None))), each=lambda n: range(n), join=wide.stage(same)
    )
    assert (await run(wide, 5)).output == [0, 1, 2, 3, 4]


async def test_a_handler_gets_the_failure_and_what_the_failed_stage_received(run):
    flow = chain(hang, timeout=0.02, input=int)

    @flow.stage(timeout=30)
    async def apologise(failure: Failure, context: StageContext) -> list:
        return [failure.code, failure.step_id, context.received]

    flow.route("hang", on_error=["rejected", "stage_error"], to=END)
    flow.route("hang", on_error="timeout", to=apologise)
    assert (await run(flow, 7)).output == ["timeout", "hang#1", 7]


async def test_an_error_route_takes_a_routing_failure_only_by_name(run):
    flow = chain(same)
    flow.route("same", when=lambda _: False, to=END)
    flow.route("same", on_error=True, to=END, send=lambda _: "any")
    flow.route("same", on_error="no_route", to=END, send=lambda failure: failure.code)
    assert (await run(flow, 1)).output == "no_route"


async def test_a_join_fires_once_with_results_in_declared_order_in_each_round(run):
    flow, joined, quick_done = Flow("rounds"), [], asyncio.Event()
    split, second = flow.stage(same, name="split"), flow.stage(same, name="second")

    @flow.stage
    async def slow(n):
        await quick_done.wait()
        return f"slow {n}"

    @flow.stage
    async def quick(n):
        quick_done.set()
        return f"quick {n}"

    @flow.stage
    def merge(results: list[str], context: StageContext) -> int:
        joined.append((results, context.notes))
        return context.received + 1

    flow.route(START, to=split)
    flow.route(split, to=[slow, quick], join=merge)
    flow.route(slow, to=second, remember=lambda text: text)
    flow.route(quick, to=END, remember=lambda text: [text])
    flow.route(merge, when=lambda n: n < 2, to=split)
    flow.route(merge, to=END)
    assert (await run(flow, 0)).output == 2
    first, again = ["slow 0", "quick 0"], ["slow 1", "quick 1"]
    assert joined == [(first, first), (again, first + again)]


@pytest.mark.parametrize("count", [0, 7])
async def test_a_map_keeps_its_order_and_its_limit(run, count):
    flow, running, most = Flow("map"), set(), [0]

    @flow.stage
    async def square(n: int, context: StageContext) -> list:
        running.add(n)
        most.append(len(running))
        await asyncio.sleep(0.01 * (n % 2))
        running.remove(n)
        return [n * n, context.step_id]

    flow.route(START, to=square, each=lambda n: range(n), join=END, limit=2)
    assert (await run(flow, count)).output == [[n * n, f"START#1/{n}/square#1"] for n in range(count)]
    assert max(most) <= 2


@pytest.mark.parametrize(("picked", "output"), [(["b", "a"], ["a", "b"]), ("b", ["b"]), ([], [])])
async def test_routes_are_picked_at_run_time(run, picked, output):
    flow = Flow("pick")
    stages = [flow.stage(lambda _, name=name: name, name=name) for name in "abc"]
    flow.route(START, to=stages, pick=lambda names: names, join=END)
    assert (await run(flow, picked)).output == output


async def test_an_unhandled_failure_cancels_the_sibling_branches(run):
    flow, started = Flow("siblings"), asyncio.Event()

    @flow.stage
    async def waits(_):
        started.set()
        await asyncio.Future()

    @flow.stage
    async def fails(_):
        await started.wait()
        raise ValueError("No.")

    flow.route(START, to=[waits, fails], join=END)
    assert failure_of(await run(flow, 1)) == ("stage_error", "START#1/1/fails#1")


async def test_branches_get_snapshots_and_their_writes_merge_at_the_join(run):
    flow, sessions = Flow("merge"), InMemorySessionStore()

    def look(_, context: StageContext):
        return dict(context.session)

    write, inside = flow.stage(writes(None)), flow.stage(look, name="inside")
    flow.route(
        START, to=write, each=lambda n: range(n), join=flow.stage(lambda results: results, name="join")
    )
    flow.route(write, to=inside)
    result = await run(flow, 2, sessions=sessions, session_id="u", session={"default": 0})
    assert result.output == [{"default": 0, "key0": 1}, {"default": 0, "key1": 1}]
    assert sessions.load("u") == {"key0": 1, "key1": 1}


@pytest.mark.parametrize("join", ["stage", "end"])
async def test_two_branches_that_change_one_key_conflict_even_with_equal_values(run, join):
    flow, sessions = Flow("conflict"), InMemorySessionStore()
    flow.route(
        START,
        to=flow.stage(writes("k")),
        each=lambda n: range(n),
        join=flow.stage(same) if join == "stage" else END,
    )
    result = await run(flow, 2, sessions=sessions, session_id="u")
    assert (result.failure.code, sessions.load("u")) == ("session_conflict", {})


async def test_a_session_outlives_the_run_and_only_its_changed_keys_are_saved(run):
    sessions = InMemorySessionStore()
    sessions.save("u", {"seen": [1], "old": 1, "other": "before"}, [])

    def visit(_, context: StageContext):
        sessions.save("u", {"other": "meanwhile"}, [])
        context.session["seen"].append(2)
        del context.session["old"]

    await run(chain(visit), None, sessions=sessions, session_id="u", session={"seen": []})
    assert sessions.load("u") == {"seen": [1, 2], "other": "meanwhile"}


@pytest.mark.parametrize(
    ("scope", "notes_inside", "notes_after", "session_inside", "saved"),
    [
        ("call", [], ["outer"], {"a": 1}, {"b": 1}),
        ("compose", ["outer"], ["outer", "inner"], {"a": 1}, {"b": 1}),
        ("delegate", [], ["outer"], {}, {}),
    ],
)
async def test_a_sub_flows_scope(run, scope, notes_inside, notes_after, session_inside, saved):
    def look(_, context: StageContext):
        seen = [context.notes, dict(context.session), context.input, context.step_id]
        context.session["b"] = 1
        return seen

    inner, flow, sessions = chain(look, name="inner"), Flow("outer"), InMemorySessionStore()
    inner.route("look", to=END, remember=lambda _: "inner")
    flow.route(START, to=flow.include(inner, scope=scope), send=lambda _: "sent", remember=lambda _: "outer")
    result = await run(flow, None, sessions=sessions, session_id="u", session={"a": 1})
    assert result.output == [notes_inside, session_inside, "sent", "inner#1/look#1"]
    assert (result.notes, sessions.load("u")) == (notes_after, saved)


async def test_a_sub_flows_failure_can_be_handled_outside(run):
    flow = Flow("outer")
    inner = flow.include(chain(hang, timeout=0.01))
    flow.route(START, to=inner)
    flow.route(inner, on_error="timeout", to=END, send=lambda failure: failure.step_id)
    assert (await run(flow, 1)).output == "chain#1/hang#1"

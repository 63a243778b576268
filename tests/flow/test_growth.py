"""A journal grows with what changed, and gives whole values back."""

import random
from types import SimpleNamespace

import pytest
from pydantic_core import to_json

from tests.support.flows import chain
from tramai.flow import END, START, Event, Flow, FlowRunner, StageContext
from tramai.flow.stores import packing
from tramai.flow.stores.records import Records
from tramai.flow.values import appends

OPENING = Event("run.started", 0, data={"flow": "f", "fingerprint": "x"})
ATOMS = [1, 12, True, 1.0, None, "", "$", '"\\', "é😀" * 40, {"$": 0}, {"$": {"$": [1]}}, [], {}]


def changed(value, dice, earlier, depth=0):
    """A value that has much in common with `value`, or with an `earlier` one."""
    fresh = dice.choice([*ATOMS, dice.choice(earlier)] if depth < 3 else ATOMS)
    if dice.random() < 0.1:
        return dice.choice([fresh, [value, fresh], {"$": value}, {"a": value, "b": fresh}, [1] * 60])
    if isinstance(value, list):
        at = dice.randrange(len(value) + 1)
        if dice.random() < 0.6 or at == len(value):
            return [*value, fresh]
        return [*value[:at], changed(value[at], dice, earlier, depth + 1), *value[at + 1 :]]
    if isinstance(value, dict):
        key = dice.choice([*value, "$", f"key {dice.random()}"])
        items = value | {key: changed(value.get(key, []), dice, earlier, depth + 1)}
        return dict(reversed(items.items())) if dice.random() < 0.1 else items
    return value + dice.choice(['"', "\\", "é" * 50]) if isinstance(value, str) else fresh


@pytest.mark.parametrize("seed", range(30))
def test_whatever_is_written_is_read_back_exactly_across_resumes(seed):
    dice, values, records = random.Random(seed), [[1] * 60, {"a": "x" * 100}], Records("r")
    lines, written = [records.write(OPENING)[1]], [OPENING]
    for _ in range(60):
        value = changed(dice.choice(values[-3:]), dice, values)
        values.append(value if len(to_json(value)) < 20_000 else [])
        written.append(Event("message", 0, data={"value": values[-1], "again": dice.choice(values)}))
        lines.append(records.write(written[-1])[1])
        if dice.random() < 0.1:
            (records := Records("r")).read(lines)
    (records := Records("r")).read(lines)
    assert [to_json(each.data) for each in records.events] == [to_json(each.data) for each in written]


def test_an_event_that_cannot_be_written_does_not_spoil_later_ones():
    records, first, second = Records("r"), "a" * 200, "b" * 200
    lines = [records.write(OPENING)[1]]
    with pytest.raises(ValueError, match="serializ"):
        records.write(Event("message", 0, data={"fine": first, "not": object()}))
    lines.append(records.write(Event("message", 0, data={"values": [second, first]}))[1])
    (records := Records("r")).read(lines)
    assert records.events[1].data == {"values": [second, first]}


@pytest.mark.parametrize(("added", "is_json"), [([2], True), ((2,), False), (float("nan"), False)])
async def test_what_is_appended_to_a_session_must_be_json_and_earlier_changes_count(added, is_json):
    async def append(_, context: StageContext):
        context.session["log"].append(added)
        context.session["flags"][:] = [True, 2]

    await (runner := FlowRunner()).run(chain(append), 0, run_id="r", session={"log": [1], "flags": [1]})
    [data] = [each.data for each in (await runner.journal("r")).events if "attempts" in each.data]
    assert to_json(data.get("changed")) == (b'{"log":[1,[2]],"flags":[true,2]}' if is_json else b"null")


@pytest.mark.parametrize("item", [1, {"n": [1]}])
async def test_a_list_that_steps_append_to_can_still_be_changed_in_any_way(item):
    changes = [
        *[lambda log: log.append(item)] * 3,
        lambda log: None,
        lambda log: log.__setitem__(0, True),
        *[lambda log: log.append([])] * 2,
        lambda log: log[-2].append(2),
        lambda log: log.extend("ab"),
        lambda log: log.pop(),
        lambda log: log.append(3),
    ]
    expected, seen = [], []

    async def change(n, context: StageContext):
        changes[n](log := context.session.setdefault("log", []))
        changes[n](expected)
        seen.append(to_json(log) == to_json(expected))
        return n + 1

    flow, saved = chain(change), []
    flow.route("change", when=lambda n: n < len(changes), to="change")
    flow.route("change", to=END)
    sessions = SimpleNamespace(
        load=lambda id: {}, save=lambda id, changed, removed: saved.append(changed["log"])
    )
    await (runner := FlowRunner(sessions=sessions)).run(flow, 0, run_id="r", session_id="s")
    *_, last = (each for each in (await runner.journal("r")).events if "changed" in each.data)
    assert all(seen)
    assert to_json(last.data["changed"]["log"]) == to_json(saved[0]) == to_json(expected)
    assert type(saved[0]) is list


async def test_appending_to_a_list_of_texts_writes_only_the_new_ones_as_json(monkeypatch):
    written = []
    for module in (appends, packing):
        monkeypatch.setattr(module, "to_json", lambda value: written.append(to_json(value)) or written[-1])

    async def append(n, context: StageContext):
        context.session.setdefault("log", []).append(f"{n:100}")
        return n + 1

    flow = chain(append, max_steps=200)
    flow.route("append", when=lambda n: n < 100, to="append")
    flow.route("append", to=END)
    await FlowRunner().run(flow, 0)
    assert max(map(len, written)) < 2000


def stored_size(runner):
    return sum(len(line) for run in runner._runs._runs.values() for line in run.lines)


def loop(kind, turns):
    flow = Flow("loop", max_steps=10 * turns)

    @flow.stage
    async def step(state, context: StageContext):
        text = f"{context.visit} " * 50
        if kind == "session":
            context.session.setdefault("chat", {"log": []})["log"].append(text)
        elif kind == "text":
            context.session["log"] = context.session.get("log", "") + text
        return {"turn": context.visit, "log": [*state["log"], text] if kind == "state" else []}

    ask = flow.pause("ask")
    flow.route(START, to=step)
    flow.route(step, to=END, when=lambda state: state["turn"] == turns)
    flow.route(step, to=ask, remember=lambda state: f"{state['turn']} " * 50 if kind == "notes" else None)
    flow.route(ask, to=step)
    return flow


@pytest.mark.parametrize("kind", ["session", "text", "notes", "state"])
async def test_ten_times_the_turns_take_about_ten_times_the_space(kind):
    sizes = []
    for turns in (6, 60):
        runner, flow = FlowRunner(recording="replay"), loop(kind, turns)
        result = await runner.run(flow, {"log": []}, run_id="r")
        while requests := getattr(result, "requests", None):
            result = await runner.resume(flow, "r", answers={requests[0].id: requests[0].value})
        assert result.output["turn"] == turns
        sizes.append(stored_size(runner))
    assert sizes[1] <= 13 * sizes[0]


async def test_a_large_value_is_stored_once_and_each_event_has_its_own_whole_copy():
    async def first(value):
        return {"step": 1, "rows": value}

    async def second(value):
        return value | {"step": 2}

    rows, runner = [{"n": n} for n in range(10_000)], FlowRunner(recording="replay")
    await runner.run(chain(first, second), rows, run_id="r")
    assert stored_size(runner) < 1.1 * len(to_json(rows))
    outputs = (await runner.journal("r")).outputs
    outputs["first#1"]["rows"][0].clear()
    assert outputs["second#1"] == {"step": 2, "rows": rows}

"""What only the runner on Temporal has. The behaviour suite covers what the runners share."""

import asyncio
import dataclasses
import itertools
import zlib

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec

from tests.support.flows import chain, failure_of, same
from tests.support.temporal import Queue
from tests.test_docs import ROOT, program
from tramai import ConfigurationError, StoreError, TramaiEngine
from tramai.flow import END, START, Completed, Flow, FlowRunner, Paused, RunError, StageContext
from tramai.flow.temporal import TemporalRunner, backend, wire
from tramai.testing import FakeProvider
from tramai_memory import InMemorySessionStore


async def history_of(queue, run_id):
    return await queue.client.get_workflow_handle(f"tramai:{queue.name}:{run_id}").fetch_history()


async def test_the_manuals_example_runs(temporal_address):
    names = {}
    exec(program(ROOT / "docs" / "temporal.md"), names)
    await names["main"](temporal_address)
    with pytest.raises(AttributeError, match="'Completed' object has no attribute 'requests'"):
        await names["main"](temporal_address)


async def test_listeners_and_the_journal_get_the_events_of_a_run_in_process(queue):
    def count(_, context: StageContext):
        context.say("Counting.")
        context.session["n"] += 1
        return {"z": 1, "a": 2}

    flow = Flow("outer")
    flow.route(START, to=flow.include(chain(count)))
    flow.route("chain", to=flow.pause("ask"))
    seen = []
    for make in (lambda store: FlowRunner(sessions=store), None):
        store, heard = InMemorySessionStore(), []
        store.save("u", {"n": 1})
        runner = make(store) if make else await queue.serve(flow, sessions=store)
        await runner.run(flow, 1, run_id="r", session_id="u", recording="replay", on_event=heard.append)
        await runner.resume(flow, "r", answers={"ask#1": "yes"}, on_event=heard.append)
        assert (await runner.journal("r")).events == heard
        seen.append([repr(dataclasses.replace(event, time=0)) for event in heard])
    assert seen[0] == seen[1]


async def test_a_flow_that_the_worker_lacks_is_refused_and_its_id_stays_free(queue):
    runner = await queue.serve(flow := chain(same))
    with pytest.raises(RunError, match="does not have the flow 'other'"):
        await runner.run(chain(same, name="other"), 1, run_id="r")
    with pytest.raises(RunError, match="other names, routes, types or version"):
        await runner.run(chain(same, output=int), 1, run_id="r")
    with pytest.raises(ConfigurationError, match="sessions="):
        await runner.run(flow, 1, run_id="r", session_id="u")
    with pytest.raises(RunError, match="no run 'r'"):
        await runner.journal("r")
    assert (await runner.run(flow, 2, run_id="r")).output == 2


async def test_a_flow_from_data_travels_with_its_run(queue):
    def define(prompt, function=str.upper, name="shout"):
        def shout(text: str) -> str:
            return function(text)

        spec = {
            "name": "data",
            "stages": {"ask": {"prompt": prompt}, "loud": {"function": name}},
            "routes": [{"from": "START", "to": "ask"}, {"from": "ask", "to": "loud"}],
        }
        return Flow.from_spec(spec, stages={name: shout}), shout

    engine = TramaiEngine(FakeProvider(lambda request: request.messages[-1].content[:3]))
    runner = await queue.serve(engine=engine, stages={"shout": define("Hi")[1]})
    assert [(await runner.run(define(prompt)[0], {})).output for prompt in ("One", "Two")] == ["ONE", "TWO"]
    with pytest.raises(RunError, match=r"stages=(?s:.*)whisper"):
        await runner.run(define("Hi", name="whisper")[0], {})


async def test_a_large_value_is_not_copied_into_every_step(queue):
    flow = Flow("wide")

    @flow.stage
    async def measure(_, context: StageContext) -> int:
        return len(context.input) + len(context.session["big"])

    flow.route(START, to=measure, each=lambda _: range(32), join=END)
    runner = await queue.serve(flow)
    result = await runner.run(flow, "é" * 200_000, run_id="r", session={"big": "x" * 100_000})
    assert result.output == [300_000] * 32
    assert sum(event.ByteSize() for event in (await history_of(queue, "r")).events) < 1_300_000


async def test_a_fork_and_its_join_may_outgrow_a_message(queue):
    flow = Flow("pages")
    page, join = flow.stage(same, name="page"), flow.stage(lambda pages: len("".join(pages)), name="join")
    flow.route(START, to=page, each=lambda count: [str(n) * 600_000 for n in range(count)], join=join)
    assert (await (await queue.serve(flow)).run(flow, 8)).output == 4_800_000


async def test_what_is_too_large_fails_clearly_and_runs_once(queue):
    ran, large = [], "x" * wire.MAX_PAYLOAD
    flow = chain(lambda size: ran.append(size) or "x" * size, stage={"name": "make"})
    flow.route("make", to=flow.pause("ask"))
    runner = await queue.serve(flow)
    assert (await runner.run(flow, large)).failure.code == "invalid_input"
    result = await runner.run(flow, 3_000_000)
    assert (failure_of(result), ran) == (("invalid_output", "make#1"), [3_000_000])
    assert "over the limit" in result.failure.message
    paused = await runner.run(flow, 1, run_id="r")
    with pytest.raises(RunError, match="over the limit"):
        await runner.resume(flow, "r", answers={"ask#1": large})
    assert await runner.resume(flow, "r") == paused


async def test_a_run_fails_before_its_history_is_too_long(queue, monkeypatch):
    monkeypatch.setattr(backend, "_MAX_EVENTS", 20)
    flow = chain(same)
    flow.route("same", when=lambda _: False, to=END)
    flow.route("same", to="same")
    failure = (await (await queue.serve(flow)).run(flow, 1)).failure
    assert (failure.code, "several runs" in failure.message) == ("max_steps", True)


@pytest.mark.parametrize(
    ("limit", "most", "by"),
    [("_MAX_EVENTS", 30, "resume"), ("_MAX_EVENTS", 30, "answer"), ("_MAX_UPDATES", 3, "resume")],
)
async def test_answers_count_toward_a_runs_limits(queue, monkeypatch, limit, most, by):
    monkeypatch.setattr(backend, limit, most)
    flow = Flow("chat")
    flow.route(START, to=(ask := flow.pause("ask")))
    flow.route(ask, when=lambda text: text == "bye", to=END)
    flow.route(ask, to=ask)
    result = await (runner := await queue.serve(flow)).run(flow, "hi", run_id="r")
    for _ in range(8):
        if isinstance(result, Paused) and by == "answer":
            await runner.answer(flow, "r", result.requests[0].id, "more")
            result = await runner.resume(flow, "r")
        elif isinstance(result, Paused):
            result = await runner.resume(flow, "r", answers={result.requests[0].id: "more"})
    assert (result.failure.code, "several runs" in result.failure.message) == ("max_steps", True)


async def test_only_so_many_steps_run_at_once(queue, monkeypatch):
    monkeypatch.setattr(backend, "_MAX_AT_ONCE", 2)
    flow = Flow("wide")
    flow.route(START, to=flow.stage(same), each=lambda n: range(n), join=END)
    assert (await (await queue.serve(flow)).run(flow, 5, run_id="r")).output == [0, 1, 2, 3, 4]
    changes = (
        event.HasField("activity_task_scheduled_event_attributes")
        - event.HasField("activity_task_completed_event_attributes")
        for event in (await history_of(queue, "r")).events
    )
    assert max(itertools.accumulate(changes)) == 2


async def test_a_branch_that_fails_at_once_loses_no_event_of_its_siblings(queue):
    flow = Flow("hasty")
    flow.route(START, to=[flow.stage(same), flow.pause("ask", input=int)], join=END)
    runner = await queue.serve(flow)
    assert failure_of(await runner.run(flow, "x", run_id="r")) == ("invalid_input", "START#1/1/ask#1")
    kinds = [event.kind for event in (await runner.journal("r")).events]
    assert kinds[:3] == ["run.started", "route.taken", "step.started"]


async def test_one_id_is_one_run_however_many_start_or_answer_it(queue):
    ran, run_id = [], "é" * 500
    flow = chain(lambda n: ran.append(n), stage={"name": "note"})
    flow.route("note", to=flow.pause("ask"))
    runner = await queue.serve(flow)
    first, *others = await asyncio.gather(*(runner.run(flow, 1, run_id=run_id) for _ in range(3)))
    assert (others, ran) == ([first, first], [1])
    answers = (runner.resume(flow, run_id, answers={"ask#1": n}) for n in range(3))
    results = await asyncio.gather(*answers, return_exceptions=True)
    [winner] = [result for result in results if not isinstance(result, RunError)]
    assert (await runner.journal(run_id)).outputs["ask#1"] == winner.output


async def test_a_session_that_was_not_saved_is_saved_by_a_resume(queue):
    class Store(InMemorySessionStore):
        broken = ()

        def load(self, id):
            return self.check("load") or super().load(id)

        def save(self, *arguments):
            return self.check("save") or super().save(*arguments)

        def check(self, method):
            if method in self.broken:
                raise StoreError("It is down.")

    def write(_, context: StageContext):
        context.session["n"] = 1

    runner = await queue.serve(flow := chain(write), sessions=(store := Store()))
    store.broken = ["load"]
    with pytest.raises(StoreError, match="It is down"):
        await runner.run(flow, 1, run_id="r", session_id="u")
    store.broken = ["save"]
    assert failure_of(await runner.run(flow, 1, run_id="r", session_id="u")) == ("stage_error", "END")
    store.broken = []
    assert (type(await runner.resume(flow, "r")), store.load("u")) == (Completed, {"n": 1})


@pytest.mark.parametrize("end", ["terminate", "cancel"])
async def test_a_run_that_is_ended_in_temporal_is_cancelled(queue, end):
    flow = Flow("waits")
    flow.route(START, to=flow.pause("ask"))
    runner = await queue.serve(flow)
    await runner.run(flow, 1, run_id="r")
    await getattr(queue.client.get_workflow_handle(f"tramai:{queue.name}:r"), end)()
    async for _ in queue.client.get_workflow_handle(f"tramai:{queue.name}:r").fetch_history_events(
        wait_new_event=True
    ):
        pass
    assert (await runner.run(flow, 1, run_id="r")).reason.startswith("Temporal ended")


async def test_a_payload_codec_hides_the_runs_data(temporal_address):
    class Squeeze(PayloadCodec):
        async def encode(self, payloads):
            return [Payload(data=zlib.compress(each.SerializeToString())) for each in payloads]

        async def decode(self, payloads):
            return [Payload.FromString(zlib.decompress(each.data)) for each in payloads]

    async with Queue(temporal_address, data_converter=DataConverter(payload_codec=Squeeze())) as queue:
        runner, text = await queue.serve(flow := chain(same)), "private " * 500
        assert (await runner.run(flow, text, run_id="r")).output == text
        events = (await history_of(queue, "r")).events
        assert not any(b"private private" in event.SerializeToString() for event in events)


async def test_a_run_of_a_newer_release_is_refused(queue):
    start = b'{"version": 3}'
    await queue.client.start_workflow(
        wire.WORKFLOW, start, id=f"tramai:{queue.name}:r", task_queue=queue.name
    )
    with pytest.raises(StoreError, match="Upgrade tramai"):
        await queue.runner.cancel("r")


async def test_wrong_arguments_are_named(queue):
    with pytest.raises(ConfigurationError, match=r"Client\.connect"):
        TemporalRunner("localhost:7233", task_queue="q")
    with pytest.raises(ConfigurationError, match="task_queue"):
        TemporalRunner(queue.client, task_queue="")
    with pytest.raises(ConfigurationError, match="records every run"):
        await queue.runner.run(chain(same), 1, recording="off")
    with pytest.raises(ConfigurationError, match="the Flow itself"):
        await queue.runner.run("chain", 1)
    with pytest.raises(ConfigurationError, match="sessions must be"):
        queue.worker(sessions={})

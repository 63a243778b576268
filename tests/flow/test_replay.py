"""The replay page, in a real browser. Every test also fails on a console error or a request."""

import asyncio
import contextlib
from dataclasses import replace
from typing import Protocol

import pytest
import pytest_asyncio

from tests.support.browser import chromium, opened
from tests.support.flows import chain, hang, same
from tramai import ModelResponse, Price, StoreError, ToolCall, TramaiEngine, Usage, ai_service, operation
from tramai.flow import END, START, Flow, FlowRunner, Journal, Reject, StageContext
from tramai.testing import FakeProvider

pytestmark = pytest.mark.asyncio(loop_scope="module")

MARKUP = "</script></title></style>--><img src=x onerror=alert(1)>\"'><b id=planted>{{7*7}}&amp;"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    def open_page(journal, **options):
        file = tmp_path / "replay.html"
        file.write_text(Journal.from_json(journal.to_json()).to_html(), "utf-8")
        return opened(browser, file, **options)

    return open_page


def look_up(word: str) -> str:
    return f"found {word}"


@ai_service
class Writer(Protocol):
    @operation("Write on {{ topic }}", tools=[look_up])
    async def draft(self, topic: str) -> str: ...


def review():
    """Its draft is rejected once. It loops twice over a fork with a sub-flow, then pauses."""
    flow = Flow("review")

    @flow.stage(retries=1)
    async def draft(topic: str, writer: Writer, context: StageContext) -> str:
        text = await writer.draft(topic)
        if (context.visit, context.attempt) == (1, 1):
            raise Reject(f"thin {topic}")
        context.say(f"drafted {topic}")
        context.session[topic] = topic
        return text

    facts, merge, excuse = (flow.stage(same, name=name) for name in ("facts", "merge", "excuse"))
    flow.route(START, to=draft)
    flow.route(draft, to=[facts, flow.include(chain(same, name="legal"))], join=merge)
    flow.route(merge, when=lambda _, context: context.visit == 2, to=flow.pause("signoff"))
    flow.route(merge, to=draft, send=lambda _, context: context.input, remember=lambda texts: texts[0])
    flow.route(draft, on_error=True, to=excuse)
    return flow


async def reviewed(topic="tides", *, answered=True, **options):
    def model(request):
        if request.messages[-1].role == "tool":
            return ModelResponse(f"essay {topic}", usage=Usage(100, 10))
        call = ToolCall("1", "look_up", '{"word": "moon"}')
        return ModelResponse("", [call], finish_reason="tool_calls", usage=Usage(100, 10))

    prices = {"m": Price(input=10, output=100)}
    async with TramaiEngine(FakeProvider(model), model="m", prices=prices) as engine:
        runner, flow = FlowRunner(engine), review()
        run_id = (await runner.run(flow, topic, **options)).run_id
        if answered:
            await runner.resume(flow, run_id, answers={"signoff#1": f"yes {topic}"})
        return await runner.journal(run_id)


async def journal_of(flow, input=1):
    runner = FlowRunner()
    return await runner.journal((await runner.run(flow, input)).run_id)


def step(page, id):
    return page.locator(f'.step[data-step="{id}"]')


async def text_of(locator):
    return " ".join((await locator.text_content()).split())


async def statuses(page, selector=".step"):
    pairs = "steps => steps.map(step => [step.dataset.step, step.dataset.status])"
    return dict(await page.locator(selector).evaluate_all(pairs))


async def taken(page):
    counts = "arrows => arrows.map(({dataset: d}) => [`${d.from}>${d.to}`, +d.taken])"
    return dict(await page.locator(".arrow").evaluate_all(counts))


async def test_the_header_and_the_graph_sum_up_the_run(show):
    async with show(await reviewed()) as page:
        figures = [await text_of(page.locator(f"#{id}")) for id in ("status", "count", "tokens", "cost")]
        assert figures == ["completed", "11", "660 600 in, 60 out", "$0.0120"]
        twice = ["draft>facts", "draft>legal", "START>same", "same>END", "facts>merge", "legal>merge"]
        assert await taken(page) == {
            **dict.fromkeys(twice, 2),
            **dict.fromkeys(["START>draft", "merge>draft", "merge>signoff", "signoff>END"], 1),
            **dict.fromkeys(["draft>excuse", "excuse>END"], 0),
        }
        assert await text_of(page.locator('.node[data-stage="legal/same"] text')) == "same ×2"
        assert await text_of(page.locator(".node.unvisited text")) == "excuse"


async def test_clicking_a_stage_shows_its_attempts_in_order(show):
    async with show(await reviewed(recording="forensic")) as page:
        await page.click(".node[data-stage=draft]")
        assert list(await statuses(page, ".step:visible")) == ["draft#1", "draft#2"]
        rest = " ".join((await step(page, "draft#1").inner_text()).split())
        for expected in (
            *("440 tokens", "Write on tides", 'look_up {"word": "moon"}', "found moon", "reply essay tides"),
            *("Attempt 1 was rejected thin tides", "drafted tides", "Attempt 2 was accepted"),
            *("Output essay tides", "to facts, legal, in 2 branches, joined at merge"),
        ):
            assert expected in rest
            rest = rest.partition(expected)[2]
        await page.click("#all")
        assert await page.locator(".step:visible").count() == 11


async def test_it_works_by_keyboard_on_a_narrow_dark_screen(show):
    async with show(await reviewed(), viewport={"width": 340, "height": 600}, color_scheme="dark") as page:
        await page.focus(".node[data-stage=draft]")
        for key in ("Tab", "Enter"):
            await page.keyboard.press(key)
        assert list(await statuses(page, ".step[open]:focus-within")) == ["draft#1/0/facts#1"]
        assert await page.evaluate("document.documentElement.scrollWidth") == 340
        assert await page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 27)"
        await page.keyboard.press("Escape")
        assert await page.locator(".step:visible").count() == 11
        assert await page.locator(".node:focus").get_attribute("data-stage") == "facts"


@pytest.mark.parametrize(
    ("recording", "missing"),
    [
        ("events", ["The input", "What models saw", "The reasons"]),
        ("replay", ["The outputs and model calls of earlier attempts"]),
        ("forensic", []),
    ],
)
async def test_it_says_what_was_not_recorded(show, recording, missing):
    async with show(await reviewed(recording=recording)) as page:
        notes = await step(page, "draft#1").locator(".missing").all_text_contents()
        assert [note[: len(start)] for note, start in zip(notes, missing, strict=True)] == missing


async def test_markup_stays_text_in_every_recorded_field(show):
    journal = await reviewed(MARKUP, recording="forensic", run_id=MARKUP, session_id=MARKUP)
    # No flow has such names, but a journal is a file that anyone can edit.
    text, name = journal.to_json(), "<img src=x onerror=alert(1)>'&lt;"
    for word in ("facts", "review", "Writer", "look_up", "moon", "fake:m"):
        assert word in text
        text = text.replace(word, name)
    async with show(Journal.from_json(text)) as page:
        assert await page.locator("img, #planted").count() == 0
        assert await page.title() == f"{name} · {MARKUP}"
        assert await page.locator(".node").nth(1).get_attribute("data-stage") == name
        texts = await page.locator(".text, .reason").all_text_contents()
        for before in ("", "Write on ", "essay ", "thin ", "drafted ", "yes "):
            assert before + MARKUP in texts


async def test_the_policy_stops_a_script_that_is_not_the_pages_own(browser, tmp_path):
    file = tmp_path / "edited.html"
    file.write_text(f"{(await reviewed()).to_html()}<script>document.title = 'ran'</script>", "utf-8")
    with pytest.raises(AssertionError, match="Content Security Policy"):
        async with opened(browser, file) as page:
            title = await page.title()
    assert title != "ran"


async def test_a_pause_of_days_does_not_flatten_the_timeline(show):
    journal = await reviewed()
    resumed = [event.kind for event in journal.events].index("run.resumed")
    events = [replace(each, time=n + 3 * 86400 * (n >= resumed)) for n, each in enumerate(journal.events)]
    async with show(Journal("r", events)) as page:
        assert "Paused, then resumed after 3 d 0 h" in await text_of(page.locator("#gaps"))
        assert await text_of(step(page, "signoff#1").locator(".time")) == "3 d 0 h"
        draft, pause = [
            await step(page, id).locator("rect").bounding_box() for id in ("draft#1", "signoff#1")
        ]
        assert draft["x"] < pause["x"]
        assert pause["width"] < 5 * draft["width"]


async def test_a_paused_run_links_to_its_request(show):
    async with show(await reviewed(answered=False)) as page:
        assert await text_of(page.locator("#status")) == "paused"
        await page.click("#outcome .verdict a")
        assert await statuses(page, ".step[open]") == {"signoff#1": "waiting"}
        assert (await taken(page))["signoff>END"] == 0


def forked(*functions):
    """Runs each function in a sub-flow, beside a pause."""
    flow = Flow("forked")
    branches = [flow.include(chain(each, name=each.__name__)) for each in functions]
    flow.route(START, to=[flow.pause("ask"), *branches], join=END)
    return flow


async def test_a_failure_shows_with_the_siblings_that_it_stopped(show):
    async def fail(value):
        raise ValueError(MARKUP)

    async with show(await journal_of(forked(hang, fail))) as page:
        assert list((await statuses(page)).values())[1:] == ["waiting", *["stopped"] * 2, *["failed"] * 2]
        verdict = await text_of(page.locator("#outcome .verdict"))
        assert verdict == f"The run failed at START#1/2/fail#1/fail#1 (stage_error) ValueError: {MARKUP}"


async def test_a_step_with_no_matching_route_is_marked_failed(show):
    flow = chain(same)
    flow.route("same", when=lambda value: False, to=END)
    async with show(await journal_of(flow)) as page:
        assert await statuses(page) == {"same#1": "failed"}
        assert "No route from 'same' matched" in await text_of(step(page, "same#1"))


@pytest.mark.parametrize(
    ("then", "status", "ask", "work"),
    [
        ("nothing", "unfinished", "waiting", "unfinished"),
        ("cancel", "cancelled", "stopped", "interrupted"),
        ("resume", "paused", "waiting", "completed"),
    ],
)
async def test_a_run_whose_process_was_lost(show, then, status, ask, work):
    began = asyncio.Event()

    async def once(value):
        if not began.is_set():
            began.set()
            await hang(value)

    runner, flow = FlowRunner(), forked(once)
    task = asyncio.create_task(runner.run(flow, 1, run_id="r"))
    await began.wait()
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
    if then != "nothing":
        await (runner.cancel("r", reason=MARKUP) if then == "cancel" else runner.resume(flow, "r"))
    # A process that is killed does not get to record that its steps stopped.
    events = [event for event in (await runner.journal("r")).events if event.kind != "step.stopped"]
    async with show(Journal("r", events)) as page:
        found = await statuses(page)
        assert await text_of(page.locator("#status")) == status
        assert (found["START#1/0/ask#1"], found["START#1/1/once#1/once#1"]) == (ask, work)
        assert await page.locator("rect.interrupted").count() == (then != "nothing")
        assert (MARKUP in await text_of(page.locator("#outcome"))) == (then == "cancel")


async def test_a_long_loop_and_a_wide_map_fold_and_grow_in_proportion(show):
    async def count(number):
        return number + 1

    async def check(number):
        return 1 / (number - 70)

    async def of_size(size):
        flow = chain(count, max_steps=2 * size)
        flow.route("count", when=lambda number: number < size, to="count")
        flow.route("count", to=flow.stage(check), each=lambda number: range(number), join=END)
        flow.route("check", on_error=True, to=END)
        return await journal_of(flow, 0)

    small, large = await of_size(100), await of_size(1000)
    assert len(large.to_html()) < 10 * len(small.to_html())
    async with show(large) as page:
        rows = await statuses(page, "#timeline > .step")
        assert (len(rows), rows["count#1000/70/check#1"]) == (11, "failed")
        counts = await taken(page)
        assert (counts["count>count"], counts["count>check"]) == (999, 1000)
        await page.click(".node[data-stage=count]")
        await page.click(".fold:not([hidden]) > summary")
        await page.click('.step[data-step="count#500"] > summary')
        assert await page.inner_text('.step[data-step="count#500"] .text') == "500"


async def test_a_damaged_journal_is_refused():
    journal = await journal_of(chain(same))
    del journal.events[0].data["graph"]["routes"]
    with pytest.raises(StoreError, match="damaged"):
        journal.to_html()

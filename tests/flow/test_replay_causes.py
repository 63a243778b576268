"""An engineer finds the cause of a failure from the replay alone."""

# ruff: noqa: F811 (the fixtures are imported)
import json
import shlex
from typing import Protocol

import pytest
from pydantic import BaseModel

from tests.flow.test_replay import browser, journal_of, reviewed, show, statuses, step, text_of  # noqa: F401
from tests.support.flows import chain, same
from tramai import (
    ConfigurationError,
    ModelResponse,
    Price,
    ProviderError,
    Redactor,
    ToolCall,
    TramaiEngine,
    Usage,
    ai_service,
    operation,
    tool,
)
from tramai.cli.arguments import parse
from tramai.flow import END, START, Flow, FlowRunner
from tramai.testing import FakeProvider

pytestmark = pytest.mark.asyncio(loop_scope="module")

PHONE = {"viewport": {"width": 390, "height": 800}}


async def invoices():
    async def read_the_invoice(item):
        if item["n"] % 12 == 0:
            raise ValueError(f"No total on page {item['n']}")
        return item["n"]

    flow = Flow("invoices")
    items = [{"file": f"scan-{n}.pdf", "n": n} for n in range(500)]
    flow.route(START, to=flow.stage(read_the_invoice), each=lambda _: items, join=END)
    flow.route("read_the_invoice", on_error=True, to=END)
    return await journal_of(flow)


async def test_every_failure_of_a_wide_map_is_counted_shown_and_found(show):
    async with show(await invoices()) as page:
        assert await text_of(page.locator("#failures")) == "42"
        await page.click(".node.failed")
        assert await page.locator(".step[data-status=failed]:visible").count() == 42
        assert await text_of(page.locator("#filter")) == "read_the_invoice: 500 visits, 42 failed"
        await page.check("#only-failures")
        assert await page.locator(".step:visible").count() == 42
        await page.click("#all")
        await page.fill("#search", "SCAN-250.pdf")
        assert list(await statuses(page, ".step:visible")) == ["START#1/250/read_the_invoice#1"]
        assert "scan-250.pdf" in await page.inner_text(".step:visible .preview")


async def test_nested_names_are_whole_on_a_phone(show):
    async def check_the_small_print(value):
        raise ValueError("Too small.")

    flow = chain(check_the_small_print)
    for depth in range(3):
        inner, flow = flow, Flow(f"level_{depth}")
        flow.route(START, to=flow.include(inner), each=lambda _: [1], join=END)
    async with show(await journal_of(flow), **PHONE) as page:
        assert await text_of(page.locator("#failures")) == "1"
        name = page.locator(".step .name b").last
        box = await name.bounding_box()
        assert await name.evaluate("name => name.scrollWidth <= name.clientWidth")
        assert box["width"] > 120 and box["height"] < 30
        assert await page.evaluate("document.documentElement.scrollWidth") == 390


def look_up(word: str) -> str:
    raise LookupError(word)


@tool(needs_approval=True)
def refund(amount: int) -> str:
    return "done"


@ai_service
class Desk(Protocol):
    @operation("Help.", tools=[look_up, refund], temperature=0.5)
    async def help(self) -> str: ...


def calling(name, **arguments):
    call = ToolCall("1", name, json.dumps(arguments))
    return ModelResponse("", [call], finish_reason="tool_calls", usage=Usage(10, 1))


async def helped(replies, recording, **settings):
    async def ask(_, desk: Desk) -> str:
        return await desk.help()

    async with TramaiEngine(
        FakeProvider(replies), model="m", prices={"m": Price(input=0.1, output=0.4)}
    ) as engine:
        runner = FlowRunner(engine, recording=recording)
        await runner.run(chain(ask, stage=settings), 1, run_id="r")
        return await runner.journal("r")


async def with_a_failed_tool(recording):
    busy = ProviderError("Busy.", status=503, retry_after=0)
    return await helped(
        [busy, calling("look_up", word="a\nb"), ModelResponse("Sorry.", usage=Usage(10, 1))], recording
    )


async def test_a_failed_tool_and_a_tiny_cost_show_at_the_lowest_recording(show):
    async with show(await with_a_failed_tool("events")) as page:
        assert await text_of(step(page, "ask#1").locator("summary .badge")) == "tool failed"
        assert await text_of(page.locator("#cost")) == "$0.0000028"
        assert await page.inner_text("#by-stage tbody tr") == "ask\t22\t$0.0000028"
        assert await page.inner_text("#by-model tbody tr") == "fake:m\t22\t$0.0000028"


async def test_requests_retries_and_tools_are_timed_rows_with_their_settings(show):
    async with show(await with_a_failed_tool("replay")) as page:
        rows = [await text_of(row) for row in await page.locator(".timed > :first-child").all()]
        assert rows == ["Desk.help status 503", "Desk.help, retry ok", "tool look_up error", "Desk.help ok"]
        assert (
            await text_of(page.locator(".timed small").first)
            == "fake:m · temperature 0.5 · tools look_up, refund"
        )


async def test_text_is_shown_as_text_in_its_direction_and_copied_as_json(show):
    data = {"letter": 'Dear "Ann",\nhello.', "parts": ["שלום, עולם!", {"n": 1}]}
    async with show(
        await journal_of(chain(same), data), permissions=["clipboard-read", "clipboard-write"]
    ) as page:
        value = page.locator("#outcome .value").first
        texts = value.locator(".text")
        assert (await texts.all_text_contents())[:2] == [data["letter"], data["parts"][0]]
        assert await texts.evaluate_all("all => all.map(each => getComputedStyle(each).direction)") == [
            "ltr",
            "rtl",
            "ltr",
        ]
        await value.get_by_role("button", name="Copy").click()
        await value.get_by_role("button", name="Copied").wait_for()
        assert json.loads(await page.evaluate("navigator.clipboard.readText()")) == data


class Verdict(BaseModel):
    ok: bool


async def test_a_waiting_step_says_how_to_answer_it(show):
    flow = Flow("asking")
    flow.route(START, to=[flow.pause("ask", output=Verdict), flow.sleep("nap", seconds=60)], join=END)
    await (runner := FlowRunner()).run(flow, 1, run_id="-it's $(odd)")
    approval = await helped([calling("refund", amount=5)], "events", checkpoint=True)
    for journal, type in [(await runner.journal("-it's $(odd)"), "Verdict"), (approval, "boolean")]:
        async with show(journal) as page:
            await page.click("#outcome .verdict a")
            assert f"The answer's type: {type}" in await text_of(page.locator(".step[open]"))
            command = parse(shlex.split(await page.locator(".step[open] .text").last.inner_text())[1:])
            assert (command.run_id, [command.request]) == (
                journal.run_id,
                journal.events[-1].data["requests"],
            )


async def test_a_migrated_run_is_drawn_on_its_last_flow(show):
    def asking(is_new):
        flow = Flow("asking", version=str(is_new))
        if is_new:
            flow.route(START, to=END, when=lambda _: False)
        flow.route(START, to=flow.pause("ask"))
        return flow

    await (runner := FlowRunner()).run(asking(False), 1, run_id="r")
    await runner.resume(asking(True), "r", answers={"ask#1": 2}, migrate=True)
    async with show(await runner.journal("r")) as page:
        assert await page.locator("#gaps li").count() == 1
        assert await page.locator('.arrow.taken[data-from="START"]').get_attribute("data-to") == "ask"


async def test_a_redactor_covers_every_recorded_value_and_not_the_journal():
    secret = "4111111111111111"
    journals = [
        await reviewed(
            f"card\n{secret}", recording="forensic", session_id=secret, metadata={secret: int(secret)}
        ),
        await helped([calling("look_up", word=f"\n{secret}"), ProviderError(secret)], "forensic"),
    ]
    for journal in journals:
        page = journal.to_html(redact=Redactor(r"\b\d{16}\b", "[card]"))
        assert secret not in page and "[card]" in page
        assert secret in journal.to_html()
    with pytest.raises(ConfigurationError, match="Redactor"):
        journals[0].to_html(redact="secret")

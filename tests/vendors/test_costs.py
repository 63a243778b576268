"""A cost is right or `None`, and estimates follow what an input really costs."""

import io
import pickle
import struct
from dataclasses import asdict

import pytest
from pypdf import PdfWriter

from tests.support.server import chat, messages, responses
from tests.support.services import Desk
from tests.support.vendors import Vendor, with_fields
from tramai import Allowance, Document, Image, Message, Price, TramaiEngine, Usage, call_options
from tramai.core.tokens import message_tokens, text_tokens
from tramai.testing import ReplayProvider

pytest.importorskip("genai_prices")

SONNET = "claude-sonnet-4-6"  # $3 and $15 a million
TOKENS = (10_000, 1000)


def claude(**usage):
    return with_fields(messages("Yes.", usage=TOKENS), model=SONNET, usage=usage)


def gpt(*items, **fields):  # GPT-5 is $1.25 and $10 a million
    reply = with_fields(responses("Yes.", usage=TOKENS), **fields)
    reply.body["output"][:0] = items
    return reply


def routed(**usage):
    return with_fields(chat("Yes.", usage=TOKENS), usage=usage)


OWN = {"input_tokens": 10_000, "output_tokens": 1000}
HOUR = {"cache_creation_input_tokens": 100_000, "cache_creation": {"ephemeral_1h_input_tokens": 100_000}}
SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
# The vendor, the model, its reply, the cost, and what an allowance is charged if that is unknown.
CASES = {
    "search model": (
        "openrouter",
        "openai/gpt-5",
        with_fields(routed(), model="gpt-5-search-api"),
        None,
        0.0225,
    ),
    "searches": ("anthropic", SONNET, claude(server_tool_use={"web_search_requests": 10}), 0.145),
    "hour's cache": ("anthropic", SONNET, claude(**HOUR), 0.645),
    "standard": ("anthropic", SONNET, claude(service_tier="standard", inference_geo="global"), 0.045),
    "fast": ("anthropic", SONNET, claude(speed="fast"), None, 0.045),
    "advisor": ("anthropic", SONNET, claude(iterations=[OWN, OWN | {"model": "claude-opus-4-8"}]), 0.12),
    "unknown advisor": ("anthropic", SONNET, claude(iterations=[OWN, OWN | {"model": "new"}]), None, 0.045),
    "bedrock": ("anthropic", f"us.anthropic.{SONNET}", claude(), 0.0495),
    "default": ("openai", "gpt-5", gpt(service_tier="default"), 0.0225),
    "priority": ("openai", "gpt-5", gpt(service_tier="priority"), None, 0.0225),
    "search": ("openai", "gpt-5", gpt(SEARCH, SEARCH | {"action": {"type": "open_page"}}), 0.0325),
    "container": ("openai", "gpt-5", gpt({"type": "code_interpreter_call"}), None, 0.0225),
    "billed": ("openrouter", "openai/gpt-5", routed(cost=0.5), 0.5),
    "own key": (
        "openrouter",
        "openai/gpt-5",
        routed(cost=0.1, is_byok=True, cost_details={"upstream_inference_cost": 0.2}),
        0.3,
    ),
    "own key, cost unknown": ("openrouter", "openai/gpt-5", routed(cost=0.1, is_byok=True), None, 0.1),
    "another server's unit": ("compatible", "gpt-5", routed(cost=700), 0.0225),
}


@pytest.mark.parametrize("case", CASES)
async def test_a_cost_is_whole_or_none_and_an_allowance_pays_the_known_part(case):
    name, model, reply, cost, *known = CASES[case]
    allowance = Allowance(cost=5)
    async with Vendor(name, [reply]).desk(model) as desk:
        with call_options(allowance=allowance):
            report = (await desk.reported("?")).report
    assert report.cost == (cost and pytest.approx(cost))
    assert 5 - allowance.remaining_cost == pytest.approx(cost or known[0])


@pytest.mark.parametrize("case", ["billed", "priority", "bedrock"])
async def test_the_users_price_comes_first(case):
    name, model, reply, *_ = CASES[case]
    async with Vendor(name, [reply]).desk(model, prices={model: Price(input=1, output=2)}) as desk:
        assert (await desk.reported("?")).report.cost == pytest.approx(0.012)


@pytest.mark.parametrize("case", ["searches", "fast", "advisor"])
async def test_a_replay_costs_what_its_recording_did(case, tmp_path):
    name, model, reply, cost, *_ = CASES[case]
    for source in (Vendor(name, [reply]).provider, None):
        async with TramaiEngine(
            ReplayProvider(tmp_path / "r.json", record_from=source), model=model
        ) as engine:
            assert (await engine.create(Desk).reported("?")).report.cost == (cost and pytest.approx(cost))


async def test_usage_keeps_its_shape_whatever_was_billed():
    async with Vendor("anthropic", [CASES["searches"][2]]).desk(SONNET) as desk:
        usage = (await desk.reported("?")).report.usage
    assert usage == Usage(*TOKENS) == pickle.loads(pickle.dumps(usage)) == Usage(**asdict(usage))


def tokens(attachment):
    return message_tokens([Message("user", "", attachments=[attachment])]) - 4


def test_a_pdf_is_estimated_by_its_pages(capsys):
    writer, file = PdfWriter(), io.BytesIO()
    for _ in range(30):
        writer.add_blank_page(595, 842)
    writer.write(file)
    assert tokens(Document.from_bytes(file.getvalue())) == 30 * 1600
    assert tokens(Document.from_bytes(b"%PDF-1.4 damaged")) == 1600
    assert capsys.readouterr().err == ""


def test_an_image_is_estimated_by_its_size():
    def png(width, height):
        return Image.from_bytes(
            b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + bytes(9)
        )

    assert tokens(png(32, 32)) < 200 < tokens(png(1000, 1000)) < 2000 < 14_000 <= tokens(png(4000, 3000))
    assert tokens(Image.from_bytes(b"GIF8")) == 1600


@pytest.mark.parametrize(
    ("line", "least", "most"),
    [
        ("The order left the store this morning. ", 0.23, 0.27),
        ("104273,2026-03-04,1250.50,88317465\n", 0.5, 0.7),
        ("Заказ отправлен со склада сегодня утром. ", 0.3, 0.45),
        ("ऑर्डर आज सुबह भेजा गया ", 0.3, 0.45),
        ("订单今天早上已经发出", 0.6, 1),
    ],
)
def test_text_is_estimated_by_its_script_and_digits(line, least, most):
    assert least <= text_tokens(line * 50) / len(line * 50) <= most
    assert tokens(Document.from_bytes((line * 50).encode(), name="a.txt")) == text_tokens(line * 50)

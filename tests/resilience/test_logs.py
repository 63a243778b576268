"""One line a call, and no prompt in it."""

import json
import logging
import subprocess
import sys

import pytest

from tests.support.services import KINDS, Desk, Recorder, ask_by
from tramai import ModelResponse, ProviderError, TramaiEngine, Usage
from tramai.testing import FakeProvider

PROGRAM = """
import logging, logging.config, structlog
from tests.support.services import Desk
from tramai import ProviderError, TramaiEngine
from tramai.testing import FakeProvider
{}
with TramaiEngine(FakeProvider(["Hello", ProviderError("No", status=400)])) as engine:
    desk = engine.create(Desk)
    desk.say("Hi")
    try:
        desk.say("Hi")
    except ProviderError:
        pass
"""


@pytest.fixture
def lines_after(pytestconfig):
    def run(setup):
        command = [sys.executable, "-c", PROGRAM.format(setup)]
        done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=True)
        return (done.stdout + done.stderr).splitlines()

    return run


@pytest.mark.parametrize("kind", KINDS)
async def test_a_call_is_one_line(kind, caplog):
    caplog.set_level(logging.INFO, "tramai")
    replies = [ProviderError("Busy", status=503), ModelResponse("Hello", usage=Usage(10, 5))]
    async with TramaiEngine(FakeProvider(replies), model="m") as engine:
        await ask_by(kind, engine.create(Desk))
    (line,) = caplog.messages
    assert "route=fake:m attempts=2 input_tokens=10 output_tokens=5 duration=" in line


async def test_no_text_is_logged_at_debug_even_through_errors(caplog):
    class Broken(Recorder):
        def on_call_completed(self, report):
            raise RuntimeError("broken hook")

    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "tramai")
    replies = ["a secret reply", ProviderError("Bad input: a secret", status=400)]
    async with TramaiEngine(FakeProvider(replies), observers=[Broken()]) as engine:
        desk = engine.create(Desk)
        await desk.ask("a secret")
        with pytest.raises(ProviderError):
            await desk.ask("a secret")
    assert "error=ProviderError status=400" in caplog.text
    assert "broken hook" in caplog.text
    assert "secret" not in caplog.text


async def test_prompts_are_logged_on_request_and_stay_on_one_line(caplog):
    caplog.set_level(logging.DEBUG, "tramai.prompts")
    async with TramaiEngine(FakeProvider(["first\nsecond"])) as engine:
        await engine.create(Desk).ask("a secret")
    (line,) = caplog.messages
    assert "a secret" in line and "second" in line and "\n" not in line


def test_nothing_is_printed_by_default(lines_after):
    assert lines_after("") == []


def test_a_handler_on_the_tramai_logger_alone_gets_the_lines(lines_after):
    config = {
        "version": 1,
        "handlers": {"out": {"class": "logging.StreamHandler"}},
        "loggers": {"tramai": {"handlers": ["out"], "level": "INFO"}},
    }
    lines = lines_after(f"logging.config.dictConfig({config})")
    assert [line.split()[0] for line in lines] == ["event=tramai.call"] * 2


def test_an_application_with_structlog_gets_its_own_format(lines_after):
    lines = lines_after("""
logging.basicConfig(level=logging.INFO, format="%(message)s")
steps = [structlog.contextvars.merge_contextvars, structlog.stdlib.add_log_level]
structlog.configure(
    [*steps, structlog.processors.JSONRenderer()], logger_factory=structlog.stdlib.LoggerFactory()
)
structlog.contextvars.bind_contextvars(request="r1")
""")
    fields = [(each["level"], each["request"], each["attempts"]) for each in map(json.loads, lines)]
    assert fields == [("info", "r1", 1), ("warning", "r1", 1)]

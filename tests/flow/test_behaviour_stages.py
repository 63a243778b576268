import asyncio
import datetime
import threading

import pytest
from pydantic import BaseModel, SecretStr

from tests.support.flows import chain, failure_of, hang, same
from tests.support.services import Desk, Person
from tramai import ModelResponse, ProviderError, Redactor, ToolCall, TramaiEngine, Usage
from tramai.flow import Completed, Journal, Reject, Skill, StageContext
from tramai.testing import FakeProvider


class Login(BaseModel):
    password: SecretStr


async def test_values_are_typed_and_pass_through_json(run):
    def day(person: Person) -> datetime.date:
        return datetime.date(2026, 1, person.age)

    async def pair(day: datetime.date, context: StageContext) -> tuple[int, str]:
        return day.day, context.input.name

    match await run(chain(day, pair, input=Person, output=tuple[int, str]), {"name": "Ana", "age": 9}):
        case Completed(output):
            assert output == (9, "Ana")
        case other:
            pytest.fail(repr(other))


def secret(_) -> Login:
    return Login(password="hunter2")


def wrong(_) -> int:
    return "many"


def unannotated(_):
    return Person(name="A", age=1)


def picky(person: Person): ...


def breaks(_):
    raise KeyError("gone")


def keeps_an_object(_, context: StageContext):
    context.session["when"] = datetime.date(2026, 1, 1)


@pytest.mark.parametrize(
    ("function", "code"),
    [
        (secret, "invalid_output"),
        (wrong, "invalid_output"),
        (unannotated, "invalid_output"),
        (keeps_an_object, "invalid_output"),
        (picky, "invalid_input"),
        (breaks, "stage_error"),
    ],
)
async def test_a_failure_has_its_code_and_step(run, function, code):
    result = await run(chain(function), 1)
    assert failure_of(result) == (code, f"{function.__name__}#1")
    assert "hunter2" not in result.failure.message


async def test_the_flows_own_input_and_output_are_validated(run):
    assert (await run(chain(same, input=int), "x")).failure.code == "invalid_input"
    assert failure_of(await run(chain(same, output=int), "x")) == ("invalid_output", "same#1")


async def test_the_next_attempt_sees_why_the_last_was_rejected_and_none_of_its_writes(run):
    seen = []

    def long_enough(text):
        if len(text) == 2:
            raise Reject("Too short.")
        return len(text) > 2

    def draft(_, context: StageContext) -> str:
        seen.append((context.attempt, context.feedback, dict(context.session)))
        context.session["tried"] = True
        return "x" * context.attempt

    assert (await run(chain(draft, stage={"retries": 2, "validate": long_enough}), None)).output == "xxx"
    assert seen == [(1, None, {}), (2, "The output failed long_enough.", {}), (3, "Too short.", {})]


async def test_a_flow_sets_validator_retries_and_timeout_for_its_stages(run):
    attempts = []

    async def slow_then_wrong(value, context: StageContext):
        attempts.append(context.attempt)
        return await hang(value) if context.attempt == 1 else value

    result = await run(chain(slow_then_wrong, retries=1, timeout=0.05, validate=lambda _: False), 1)
    assert (result.failure.code, attempts) == ("rejected", [1, 2])


async def test_a_plain_stages_retry_waits_for_its_thread(run):
    order = []

    def slow(_, context: StageContext):
        order.append(f"start {context.attempt}")
        if context.attempt == 1:
            threading.Event().wait(0.6)
        order.append(f"end {context.attempt}")

    assert isinstance(await run(chain(slow, stage={"retries": 1, "timeout": 0.3}), 1), Completed)
    assert order == ["start 1", "end 1", "start 2", "end 2"]


async def test_a_timeout_and_a_providers_failure_are_retryable(run):
    async def ask(text: str, desk: Desk) -> str:
        return await desk.ask(text)

    down = TramaiEngine(FakeProvider(lambda _: ProviderError("Down.", status=503, retry_after=0)))
    failure = (await run(chain(ask), "Hi", engine=down)).failure
    assert (failure.code, failure.retryable, failure.error_type) == (
        "stage_error",
        True,
        "RoutesExhaustedError",
    )
    failure = (await run(chain(hang, timeout=0.01), 1)).failure
    assert (failure.code, failure.retryable) == ("timeout", True)


async def test_services_get_a_stages_skills_and_tools_and_every_attempt_is_counted(run):
    def find() -> str:
        return "found"

    def ask(text: str, desk: Desk) -> str:
        return desk.say(text)

    provider = FakeProvider([ModelResponse(text, usage=Usage(10, 1)) for text in ("no", "yes")])
    stage = {
        "retries": 1,
        "validate": lambda text: text == "yes",
        "skills": [Skill("terse", "Be {{ terse }}.")],
    }
    result = await run(chain(ask, stage={**stage, "tools": [find]}), "Hi", engine=TramaiEngine(provider))
    assert (result.output, result.usage) == ("yes", Usage(20, 2))
    assert [message.content for message in provider.requests[0].messages] == ["Be {{ terse }}.", "Hi"]
    assert [spec.name for spec in provider.requests[0].tools] == ["find"]


@pytest.mark.parametrize(
    ("recording", "kept"),
    [
        ("events", {"FINAL", "NOTICE"}),
        ("replay", {"FINAL", "NOTICE", "PROMPT", "LOOKED", "REASON"}),
        ("forensic", {"FINAL", "NOTICE", "PROMPT", "LOOKED", "REASON", "DRAFT", "Traceback"}),
    ],
)
async def test_each_recording_level_keeps_its_share_and_only_intercepted_text(start, recording, kept):
    def look() -> str:
        return "LOOKED at a secret"

    async def ask(_, desk: Desk, context: StageContext) -> str:
        context.say("NOTICE")
        return await desk.ask("PROMPT with a secret")

    def judge(text):
        if "DRAFT" in text:
            raise Reject("REASON")

    provider = FakeProvider(
        ["DRAFT secret", ModelResponse("", [ToolCall("1", "look", "{}")]), "FINAL secret"]
    )
    flow = chain(ask, stage={"retries": 1, "validate": judge, "tools": [look]})
    runner = await start(
        flow, engine=TramaiEngine(provider, interceptors=[Redactor("a secret|(?<=[A-Z] )secret", "*")])
    )
    await runner.run(flow, None, run_id="r", recording=recording)
    journal = await runner.journal("r")
    text = journal.to_json()
    words = {"FINAL", "NOTICE", "PROMPT", "LOOKED", "REASON", "DRAFT", "Traceback"}
    assert {word for word in words if word in text} == kept
    assert "secret" not in text
    assert "NOTICE" not in repr(provider.requests)
    assert (Journal.from_json(text), journal.outputs, journal.status) == (
        journal,
        {"ask#1": "FINAL *"},
        "completed",
    )


async def test_a_stage_that_cancels_itself_has_failed(run):
    async def quits(_):
        raise asyncio.CancelledError

    assert (await run(chain(quits), 1)).failure.code == "stage_error"

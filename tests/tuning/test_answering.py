"""Calls of a tuned method."""

import asyncio
import enum
import logging
from datetime import date
from functools import partial
from typing import Literal, Protocol

import pytest
from pydantic import BaseModel, Field

from tests.support.tuning import Desk, Events, Team, World, cases
from tramai import (
    Case,
    ConfigurationError,
    ContextWindowError,
    History,
    Message,
    Price,
    Private,
    ProviderError,
    Quoted,
    Redactor,
    Result,
    RetryPolicy,
    UnsureError,
    ai_service,
    operation,
    with_options,
)
from tramai.quality import evaluate, tune
from tramai.testing import FakeProvider, delayed
from tramai_memory import MessageWindowChatMemory


@pytest.fixture(scope="module")
def tuning():
    return World().tune()


def copies_the_last_example(request):
    answers = [each.content for each in request.messages if each.role == "assistant"]
    return answers[-1] if answers else '"legal"'


@pytest.fixture(scope="module")
def with_examples():
    return World(copies_the_last_example).tune(model_cases=300)


def test_a_learned_answer_asks_no_model_is_seen_and_is_not_cached(tuning):
    world, log = World(), Events()
    with world.engine(tuning, observers=[log], prices={"small": Price(input=1e6, output=0)}) as engine:
        desk = with_options(engine.create(Desk), cacheable=True)
        results = [desk.classify("bug again") for _ in range(2)]
    assert world.model.requests == []
    for result in results:
        report = result.report
        assert (result.value, report.route, report.cached, report.attempts) == ("bug", "learned", False, 0)
        assert (report.usage.output_tokens, report.cost) == (0, report.usage.input_tokens)
    assert log.reports == [each.report for each in results]


@pytest.mark.parametrize("text", ["weather today", "bug bill", "bug " * 500, " "])
def test_an_input_that_is_unlike_the_cases_or_cannot_be_embedded_is_an_untuned_call(tuning, text):
    tuned, plain = World(), World()
    with tuned.engine(tuning) as first, plain.engine() as second:
        assert first.create(Desk).classify(text).value == second.create(Desk).classify(text).value == "legal"
    assert tuned.model.requests == plain.model.requests


@pytest.mark.parametrize(
    ("options", "route"),
    [
        ({"instructions": "Bugs go to legal."}, "chat:big"),
        ({"model": "chat:other"}, "chat:other"),
        ({"conversation_id": "c"}, "chat:big"),
        ({"model": "chat:big", "temperature": 0, "namespace": "any"}, "learned"),
    ],
)
def test_options_that_may_change_the_answer_skip_the_learned_tier(tuning, options, route):
    with World().engine(tuning, memory=MessageWindowChatMemory()) as engine:
        assert with_options(engine.create(Desk), **options).classify("bug again").report.route == route


def test_the_instructions_that_it_was_tuned_with_are_the_usual_ones():
    with World().engine(World().tune(instructions="Be brief.")) as engine:
        desk = engine.create(Desk)
        assert with_options(desk, instructions="Be brief.").classify("bug again").report.route == "learned"
        assert desk.classify("bug again").report.route == "chat:big"


def test_history_skips_the_tier_and_a_validator_may_send_an_answer_on():
    @ai_service
    class Guarded(Protocol):
        @operation(validate=lambda value, barred: value != barred)
        async def classify(self, text: str, barred: Private[str], past: History = ()) -> Result[Team]: ...

    world = World()
    with world.engine() as engine:
        method = partial(engine.create(Guarded).classify, barred="secret")
        tuning = tune(method, cases(), embedding="vectors:small", model_cases=0)
    with world.engine(tuning) as engine:
        classify = engine.create(Guarded).classify
        calls = [("none",), ("bug",), ("none", [Message("user", "Hello"), Message("assistant", "Hi")])]
        values = [engine.run_blocking(classify("bug again", *each)).value for each in calls]
    assert values == ["bug", "legal", "legal"]
    assert "secret" not in repr(world.vectors.requests)


def test_unsure_raise_asks_no_model_and_evaluation_scores_it_zero():
    world = World()
    with world.engine(world.tune(unsure="raise", model_cases=300)) as engine:
        desk = engine.create(Desk)
        with pytest.raises(UnsureError, match="unlike its cases") as raised:
            desk.classify("weather today")
        assert raised.value.report.error is raised.value
        with pytest.raises(UnsureError, match="another model"):
            with_options(desk, model="chat:other").classify("bug again")
        assert evaluate(desk.classify, [Case({"text": "weather"}, "bug")]).score.value == 0
    assert world.model.requests == []


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@pytest.mark.parametrize(
    ("kind", "yes", "no"),
    [(bool, True, False), (Colour, Colour.RED, Colour.BLUE), (Literal["a"] | None, "a", None)],
)
def test_every_kind_of_choice_is_learned_as_its_own_type(kind, yes, no):
    @ai_service
    class Choice(Protocol):
        @operation
        def classify(self, text: str) -> kind: ...

    world = World()
    tuning = world.tune(
        [Case(each.arguments, yes if each.expected == "bug" else no) for each in cases()], Choice
    )
    with world.engine(tuning) as engine:
        assert engine.create(Choice).classify("bug again") is yes
        assert engine.create(Choice).classify("sale again") is no


def test_an_outage_of_the_embedding_model_leaves_the_call_to_the_language_model(tuning):
    world, log = World(), Events()
    world.vectors = type(world.vectors)(lambda request: ProviderError("Down.", status=503))
    with world.engine(tuning, observers=[log], retry=RetryPolicy(initial_delay=0)) as engine:
        assert engine.create(Desk).classify("bug again").value == "legal"
    assert len(log.named("tramai.tuning.failed")) == 1


async def test_answers_under_load_are_those_given_alone(tuning):
    texts = [each.arguments["text"] for each in cases(150, start=1000)]
    async with World().engine(tuning) as engine:
        desk = engine.create(Desk)
        alone = await asyncio.to_thread(lambda: [desk.classify(each).value for each in texts])
        together = await asyncio.gather(*(asyncio.to_thread(desk.classify, each) for each in texts))
    assert [each.value for each in together] == alone


def examples_shown(tuning, **options):
    world = World()
    with world.engine(tuning) as engine:
        with_options(engine.create(Desk), **options).classify("weather bug")
    return [each.content for each in world.model.requests[0].messages if each.role == "assistant"]


def test_the_model_is_shown_the_nearest_cases_of_its_own_namespace_or_shared_ones(with_examples):
    assert examples_shown(with_examples) == ['"bug"'] * 8
    assert examples_shown(with_examples, namespace="acme") == []
    world = World(copies_the_last_example)
    assert len(examples_shown(world.tune(model_cases=25, share_cases=True), namespace="acme")) == 8
    own = world.tune(model_cases=25, namespace="acme")
    assert [len(examples_shown(own, namespace=each)) for each in ("acme", "other", None)] == [8, 0, 0]


def test_a_call_that_is_too_long_with_examples_goes_without(with_examples):
    world = World(lambda request: ContextWindowError("Too long.") if len(request.messages) > 3 else '"bug"')
    with world.engine(with_examples) as engine:
        result = engine.create(Desk).classify("weather bug")
    assert (result.value, result.report.attempts) == ("bug", 2)


def test_a_namespaces_own_tuning_comes_first_and_two_are_a_mistake(tuning):
    world = World()
    swapped = [Case(each.arguments, "sale" if each.expected == "bug" else "bug") for each in cases()]
    with world.engine(tuning, world.tune(swapped, namespace="acme")) as engine:
        desk = engine.create(Desk)
        assert [with_options(desk, namespace=n).classify("bug again").value for n in ("acme", "b")] == [
            "sale",
            "bug",
        ]
    with pytest.raises(ConfigurationError, match="Keep one"):
        world.engine(tuning, tuning)
    with pytest.raises(ConfigurationError, match=r"Tuning\.load"):
        world.engine("tuned/classify")


class Ticket(BaseModel):
    body: str
    day: date


class Contact(BaseModel):
    address: Quoted = Field(alias="Address")


def test_examples_of_any_type_go_through_the_template_and_hide_what_interceptors_hide(tmp_path):
    @ai_service
    class Reader(Protocol):
        @operation("{{ ticket.body }} in {{ ticket.day.year }}, {{ urgent }}", max_repairs=0)
        def read(self, ticket: Ticket, urgent: bool) -> Contact: ...

    def model(request):
        return copies_the_last_example(request) if len(request.messages) > 3 else "no idea"

    tickets = [Ticket(body=f"bug {n} from ann{n}@example.com", day=date(2020, 1, 1)) for n in range(30)]
    given = [
        Case({"ticket": each, "urgent": True}, Contact(Address=each.body.split()[-1])) for each in tickets
    ]
    world = World(model)
    world.tune(
        given, Reader, "read", interceptors=[Redactor(r"\w+@\w+\.com", "[address]")], model_cases=25
    ).save(tmp_path)
    assert "@example.com" not in repr(
        [world.model.requests, world.vectors.requests, (tmp_path / "tuning.json").read_text()]
    )
    assert world.vectors.requests[0].messages[0].content.endswith('"day":"2020-01-01"}\nurgent: true')
    question, answer = world.model.requests[-1].messages[-3:-1]
    assert question.content.endswith(" in 2020, true")
    assert answer.content.startswith('{"Address":')


@pytest.mark.parametrize(
    ("parameter", "kind", "words"),
    [
        (
            str,
            Literal["bill", "bug", "sale", "law"],
            'gained the labels "law"; it has lost the labels "legal"',
        ),
        (int, Team, "its parameters were"),
        (str, str, "it returned"),
        (str, Literal["legal", "sale", "bug", "bill"], None),
    ],
)
def test_a_method_that_has_changed_is_a_mistake_at_create(tuning, parameter, kind, words):
    @ai_service
    class Desk(Protocol):
        @operation("Another prompt. {{ text }}")
        def classify(self, text: parameter) -> kind: ...

    with World().engine(tuning) as engine:
        if words is None:
            assert engine.create(Desk).classify("bug again") == "bug"
        else:
            with pytest.raises(ConfigurationError, match=words):
                engine.create(Desk)


def test_drift_is_told_once_until_it_recovers_and_skipped_calls_do_not_count(tuning, caplog):
    log = Events()
    with World().engine(tuning, observers=[log]) as engine, caplog.at_level(logging.WARNING, "tramai"):
        desk, told = engine.create(Desk), []
        for share, service in (
            (1, with_options(desk, instructions="x")),
            (0, desk),
            (3, desk),
            (0, desk),
            (3, desk),
        ):
            for n in range(260):
                service.classify(f"weather {n}" if share and n % share == 0 else f"bug x{n}")
            told.append(len(log.named("tramai.tuning.drift")))
    assert told == [0, 0, 1, 1, 2]
    assert caplog.text.count("tuning.drift") == 2
    assert log.named("tramai.tuning.drift")[0]["method"] == "Desk.classify"


def test_an_evaluation_of_odd_cases_is_no_drift(tuning):
    log = Events()
    with World().engine(tuning, observers=[log]) as engine:
        evaluate(engine.create(Desk).classify, [Case({"text": f"weather {n}"}, "bug") for n in range(260)])
    assert not log.named("tramai.tuning.drift")


def test_evaluation_leaves_out_the_cases_that_the_tuning_holds(tuning):
    mixed = [Case({"text": " BUG   1"}, "bug"), *cases(9), *cases(30, start=1000)]
    with World().engine(tuning) as tuned, World().engine() as plain:
        after, before = (evaluate(each.create(Desk).classify, mixed) for each in (tuned, plain))
        with pytest.raises(ConfigurationError, match="holds all 9"):
            evaluate(tuned.create(Desk).classify, cases(9))
    assert (after.left_out, len(after.outcomes), len(before.outcomes)) == (10, 30, 40)
    assert after.compare(before).verdict == "better"


@pytest.mark.parametrize("reply", [delayed(60, [[1.0]]), ProviderError("Busy.", status=429, retry_after=20)])
async def test_a_slow_embedding_model_leaves_the_model_time_to_answer(tuning, reply):
    @ai_service
    class Desk(Protocol):
        @operation("Which team? {{ text }}")
        async def classify(self, text: str) -> Result[Team]: ...

    world, log = World(), Events()
    world.vectors = FakeProvider(lambda _: reply)
    async with world.engine(tuning, observers=[log]) as engine:
        assert (await with_options(engine.create(Desk), deadline=1).classify("bill 1")).value == "legal"
    assert len(log.named("tramai.tuning.failed")) == 1

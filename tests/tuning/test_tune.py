"""Making a tuning, and what it says of itself."""

import json
import random
from collections.abc import Iterator
from typing import Protocol

import numpy as np
import pytest
from pydantic import BaseModel

from tests.support.programs import ROOT, run_python
from tests.support.tuning import Desk, Events, Team, World, cases, local_embedding_model
from tramai import Case, ConfigurationError, ContextWindowError, Image, TramaiEngine, ai_service, operation
from tramai.learned.drift import Baseline, DriftMonitor
from tramai.quality import load_cases, tune
from tramai.quality.tuning.threshold import Ranking, lowest_threshold
from tramai.testing import FakeProvider, block_real_providers


def test_the_summary_names_repeats_rare_labels_and_doubtful_cases():
    given = [
        *cases(),
        Case({"text": " Bug  1 "}, "sale"),
        Case({"text": "bug <b>"}, "bill"),
        Case({"text": "x" * 2000}, "bug"),
    ]
    tuning = World().tune(given)
    assert 0.9 < tuning.coverage.value < tuning.coverage.high < 1
    for words in (
        "on 302 cases",
        "95% accuracy",
        "1 of them had another label",
        "legal (0)",
        "'bug <b>' has bill, not bug",
        "too long to embed: 1",
    ):
        assert words in str(tuning)
    page = tuning.to_html()
    assert "<polyline" in page
    assert "bug &lt;b&gt;" in page


def test_a_models_labels_give_agreement_and_not_accuracy():
    tuning = World().tune([Case(each.arguments, each.expected, by_model=True) for each in cases()])
    assert "agreement" in str(tuning)
    assert "accuracy" not in str(tuning) + tuning.to_html()


@pytest.mark.parametrize(
    ("given", "why"),
    [
        (cases(1), "one label"),
        (cases(2), "too small a share"),
        (cases(30), "too few to rule out luck"),
        (cases(300)[::3], "one label"),
        (
            [
                Case(each.arguments, random.Random(n).choice(["bug", "bill"]))
                for n, each in enumerate(cases())
            ],
            "too small",
        ),
    ],
)
def test_where_the_promise_cannot_be_shown_nothing_is_learned_and_the_summary_says_why(given, why):
    world = World()
    tuning = world.tune(given)
    assert tuning.coverage.value == 0
    assert why in str(tuning)
    assert "more cases" in tuning.to_html()
    with world.engine(tuning) as engine:
        assert engine.create(Desk).classify("bill 0").report.route == "chat:big"


def test_a_label_with_a_single_case_is_no_error():
    assert "legal (1)" in str(World().tune([*cases(), Case({"text": "weather"}, "legal")]))


def test_thresholds_keep_the_promise_in_nine_samples_of_ten():
    # An answer with the margin m is wrong with the chance (1 - m) / 5, so 95% holds down to a margin of 0.5.
    chance, found = np.random.default_rng(0), []
    for _ in range(400):
        margins = chance.random(4000)
        level = lowest_threshold(Ranking(margins, chance.random(4000) > (1 - margins) / 5), 0.95, 0.9)
        found.append(1.0 if level is None else level.margin)
    assert np.mean(np.array(found) < 0.5) <= 0.1
    assert np.median(found) < 0.8


@pytest.mark.parametrize("size", [300, 2000])
def test_drift_is_seldom_reported_by_chance_and_soon_after_a_change(size):
    chance, false_alarms = random.Random(size), 0

    def sample(count, off_topic=0.0):
        draws = [0.0 if chance.random() < off_topic else chance.random() for _ in range(count)]
        return [{"is_unlike": each < 0.05, "is_answered": each > 0.2} for each in draws]

    for _ in range(20):
        seen = sample(size)
        monitor = DriftMonitor(Baseline(size, *(sum(each[key] for each in seen) for key in seen[0])))
        if any(monitor.add(**each) for each in sample(5000)):
            false_alarms += 1
        else:
            assert any(monitor.add(**each) for each in sample(500, off_topic=0.2))
    assert false_alarms <= 1


def test_the_trial_never_shows_a_case_its_own_answer_and_stops_once_it_is_clear():
    def model(request):
        *earlier, question = (each.content for each in request.messages if each.role != "system")
        assert question not in earlier
        return earlier[-1] if earlier else '"legal"'

    world = World(model)
    assert "with the 8 nearest cases" in str(world.tune(model_cases=300))
    assert len(world.model.requests) == 50


def test_an_answer_of_nulls_does_not_win_the_trial():
    class Slots(BaseModel):
        name: str | None = None
        city: str | None = None
        state: str | None = None

    @ai_service
    class Finder(Protocol):
        @operation("{{ text }}")
        def find(self, text: str) -> Slots: ...

    def model(request):
        """With examples it finds the name and invents a city. Without, it fills in nothing."""
        name = request.messages[-1].content
        return json.dumps({"name": name, "city": "Oslo"} if len(request.messages) > 3 else {})

    given = [Case({"text": f"bug {n}"}, Slots(name=f"bug {n}", city=None, state=None)) for n in range(30)]
    assert "with the 8 nearest cases" in str(World(model).tune(given, Finder, "find", model_cases=25))


def test_examples_that_do_not_help_are_not_sent():
    world = World()
    tuning = world.tune(model_cases=40)
    assert len(world.model.requests) == 80
    with world.engine(tuning) as engine:
        engine.create(Desk).classify("weather")
    assert [each.role for each in world.model.requests[-1].messages if each.role != "system"] == ["user"]


def test_tuning_again_on_a_tuned_engine_asks_the_model_itself():
    world = World()
    with world.engine(world.tune()) as engine:
        tune(engine.create(Desk).classify, cases(), embedding="vectors:small", model_cases=100)
    assert len(world.model.requests) == 200


def lookup(text: str) -> str:
    """Look it up."""


@ai_service
class Untunable(Protocol):
    @operation(tools=[lookup])
    def tools(self, text: str) -> Team: ...
    @operation
    def attachments(self, text: str, pictures: list[Image] | None = None) -> Team: ...
    @operation
    def streams(self, text: str) -> Iterator[str]: ...
    @operation
    def unsure(self, text: str) -> str: ...


@pytest.mark.parametrize("name", ["tools", "attachments", "streams", "unsure"])
def test_what_cannot_be_tuned_is_refused_before_any_request(name):
    world = World()
    with pytest.raises(ConfigurationError, match=f"(with|that) {name}|With unsure"):
        world.tune(cases(), Untunable, name, unsure="raise")
    assert world.vectors.requests == []


@pytest.mark.parametrize(
    "wrong",
    [
        {"accuracy": 95},
        {"accuracy": 1.0},
        {"confidence": 0},
        {"model_cases": -1},
        {"unsure": "skip"},
        {"acuracy": 0.9},
    ],
)
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(ConfigurationError, match=next(iter(wrong))):
        World().tune(**wrong)


def test_bad_cases_are_listed_before_any_request():
    with pytest.raises(ConfigurationError, match=r"cases\[300\]"):
        World().tune([*cases(), Case({"text": "x"}, "nobody")])


ANSWER = """
import sys
from tramai import TramaiEngine
from tramai.quality import Tuning
from tramai.testing import FakeProvider
from examples.tuning import Desk

with TramaiEngine(FakeProvider(), tunings=[Tuning.load(sys.argv[1])]) as engine:
    result = engine.create(Desk).classify("I was charged twice on my last invoice")
print(result.value, result.report.route, result.report.cost, "scipy" in sys.modules, "sklearn" in sys.modules)
"""


def test_the_local_model_answers_for_nothing_and_without_the_libraries_that_fit(tmp_path):
    from examples.tuning import TICKETS, Desk

    local_embedding_model()
    with TramaiEngine(FakeProvider()) as engine:
        made = [engine.create(Desk).classify, load_cases(TICKETS, expected="team"), 0.9]
        tune(*made, model_cases=0).save(tmp_path)
        with pytest.raises(AssertionError, match="allow_local"), block_real_providers():
            tune(*made, model_cases=0)
    done = run_python(ANSWER, tmp_path, cwd=ROOT)
    assert (done.stdout.split(), done.stderr) == (["billing", "learned", "0.0", "False", "False"], "")


def test_a_preview_has_the_examples_that_the_local_model_finds():
    from examples.tuning import TICKETS, Desk

    local_embedding_model()
    model = FakeProvider(lambda request: request.messages[-2].content if len(request.messages) > 3 else "?")
    with TramaiEngine(model) as engine:
        tuning = tune(engine.create(Desk).classify, load_cases(TICKETS, expected="team")[:40], model_cases=20)
    with TramaiEngine(model, tunings=[tuning]) as engine:
        classify = engine.create(Desk).classify
        classify("Where is my parcel?")
        assert engine.preview(classify, "Where is my parcel?").messages == list(model.requests[-1].messages)
    assert len(model.requests[-1].messages) == 18


def test_the_trial_does_not_queue_for_a_provider_until_its_deadline():
    class Open(Events):
        started = most = 0

        def on_call_started(self, context):
            self.started += 1
            self.most = max(self.most, self.started - len(self.reports))
            return self

    world, calls = World(), Open()
    world.model.max_concurrency = 2
    world.tune(model_cases=10, observers=[calls])
    assert (calls.started, calls.most) == (20, 2)


def test_examples_that_do_not_fit_the_model_do_not_win_the_trial():
    def reply(request):
        return ContextWindowError("Too long.", status=400) if len(request.messages) > 3 else '"bill"'

    summary = str(World(reply).tune(cases(30), model_cases=30))
    assert "go to the model unchanged" in summary and "33.3% with examples and 33.3% without" in summary


def test_a_faultless_classifier_is_not_said_to_be_wrong_too_often():
    assert "too few to rule out luck" in str(World().tune(accuracy=0.999999))

"""`tramai tune`, and the examples."""

import shlex
import sys
from functools import partial

import pytest

from examples import documents
from examples import tuning as story
from tests.support.tuning import Desk, World, cases, local_embedding_model
from tramai import ProviderRegistry, TramaiEngine, with_options
from tramai.cli.arguments import parse
from tramai.cli.commands import execute
from tramai.providers import LocalProvider
from tramai.quality import Tuning
from tramai.testing import FakeProvider

TUNE = "tune tuned_app:Desk.classify cases.csv --expected Team --column text=Body --engine tuned_app:engine"


@pytest.fixture
def tramai(tmp_path, monkeypatch):
    (tmp_path / "tuned_app.py").write_text("from tests.support.tuning import *\nengine = World().engine()")
    rows = (f"{each.arguments['text']},{each.expected}\n" for each in cases(120))
    (tmp_path / "cases.csv").write_text("Body,Team\n" + "".join(rows))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(rest):
        try:
            return execute(parse(shlex.split(f"{TUNE} --embedding vectors:small --model-cases 0 {rest}")))
        finally:
            sys.modules.pop("tuned_app", None)

    return run


def test_tune_saves_a_tuning_for_the_namespace_and_prints_its_summary(tramai, tmp_path):
    code, text = tramai("--to tuned/classify --accuracy 0.9 --by-model --namespace acme --html page.html")
    tuning = Tuning.load("tuned/classify")
    assert (code, text) == (0, f"{tuning}\n")
    assert "90% agreement" in text
    assert "<polyline" in (tmp_path / "page.html").read_text()
    with World().engine(tuning) as engine:
        calls = (
            with_options(engine.create(Desk), namespace=each).classify("bug x") for each in ("acme", "b")
        )
        assert [each.value for each in calls] == ["bug", "legal"]


def test_a_wrong_option_and_a_place_that_cannot_be_written_have_their_codes(tramai, capfd):
    assert [tramai(rest)[0] for rest in ("--to a --accuracy 95", "--to cases.csv/a")] == [2, 6]
    assert "between 0 and 1" in capfd.readouterr().err


def with_model(monkeypatch, example, reply):
    """The example, with a fake in place of the language model."""
    local_embedding_model()
    providers = {"fake": (fake := FakeProvider(lambda request: reply)), "local": LocalProvider()}
    monkeypatch.setattr(example, "TramaiEngine", partial(TramaiEngine, ProviderRegistry(providers)))
    return fake


def test_the_tuning_example_gets_better_and_cheaper(monkeypatch, capsys):
    with_model(monkeypatch, story, '"bug"')
    story.main("fake:m")
    *_, comparison, learned = capsys.readouterr().out.splitlines()
    assert "better" in comparison
    assert int(learned.split()[0]) >= 20


def test_the_documents_example_finds_the_passage_and_names_its_file(monkeypatch, capsys):
    fake = with_model(monkeypatch, documents, {"quote": "28 days of paid holiday", "answer": "28 days."})
    documents.main("How long is my vacation?", model="fake:m")
    assert fake.requests[0].messages[-1].content.startswith("Every employee has 28 days")
    assert capsys.readouterr().out == '28 days.\n  "28 days of paid holiday" (leave.md)\n'

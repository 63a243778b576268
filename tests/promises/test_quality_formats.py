"""Call logs, saved evaluations and plans with remarks, as they were first written."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.desk import answering, desk_on
from tests.support.planning import TASK, Model, planner_on
from tramai import Case, StoreError
from tramai.planner import SqlitePlanStore, ThresholdStrategy
from tramai.quality import Evaluation, SqliteCallLog, evaluate

FORMATS = Path(__file__).with_name("formats")


def test_a_call_log_opens_whole_and_takes_more(tmp_path):
    with SqliteCallLog(shutil.copy(FORMATS / "call_log.v1.sqlite", tmp_path)) as log:
        desk_on(answering(lambda _: "Hi"), observers=[log]).reply("New")
        new, failed, labelled = log.calls()
        assert log.cases("Desk.classify", "acme") == [Case({"text": "Lost it"}, "loan")]
        [spent] = log.spend("route", namespace="acme")
    assert [each.content for each in failed.messages[1:]] == ["Größe", "rubbish"]
    assert failed.error.startswith("StructuredOutputError") and failed.attempts[0].route == "fake:m"
    assert (labelled.metadata, labelled.value, new.method) == ({"order": 7}, "card", "Desk.reply")
    assert spent["cost"] == spent["tokens"] == failed.usage.total_tokens + labelled.usage.total_tokens


def test_a_newer_call_log_is_refused_untouched(tmp_path):
    path = Path(shutil.copy(FORMATS / "call_log.v1.sqlite", tmp_path))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE tramai_formats SET version = 99")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="newer"):
        SqliteCallLog(path)
    assert path.read_bytes() == before


def test_a_saved_evaluation_is_still_a_baseline():
    saved = Evaluation.load(FORMATS / "evaluation.v1.json")
    assert [each.score for each in saved.outcomes] == [1, 0, 0]
    assert (saved.fields["note"].invented, saved.fields["total"].missed) == (1, 1)
    now = evaluate(desk_on(answering(lambda _: {"total": 1})).extract, [each.case for each in saved.outcomes])
    assert (now.compare(saved).wins, now.compare(saved).losses) == (2, 0)


async def test_a_plans_remarks_still_reach_the_refiner(tmp_path):
    with SqlitePlanStore(shutil.copy(FORMATS / "plans.v2.sqlite", tmp_path)) as store:
        await planner_on(model := Model(), store=store, strategy=ThresholdStrategy(min_runs=1)).run(TASK)
    assert "It rambles." in model.prompts("plan")[0]

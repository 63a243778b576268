import asyncio
import datetime
import hashlib
import itertools
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Protocol
from unittest.mock import Mock

import pytest
from pydantic import BaseModel

from tests.support import tuning
from tests.support.desk import Desk, Kind, answering, card_cases, desk_on, wrong_below
from tests.support.programs import ROOT
from tramai import (
    CallContext,
    CallReport,
    Case,
    ConfigurationError,
    Document,
    Embedding,
    Price,
    ProviderError,
    Redactor,
    StoreError,
    StructuredOutputError,
    TramaiEngine,
    UnsureError,
    ai_service,
    call_options,
    operation,
    with_options,
)
from tramai.quality import SqliteCallLog, evaluate
from tramai.testing import FakeProvider, delayed, tool_call
from tramai_memory import MessageWindowChatMemory

ECHO = answering(lambda text: "Said " + text[:20])
WRITER = """
import itertools, multiprocessing, sys
from tests.support import tuning
from tests.support.desk import desk_on, wrong_below
from tramai.quality import SqliteCallLog
desk = desk_on(wrong_below(0), observers=[log := SqliteCallLog(sys.argv[1])])
def work(count):
    for number in range(count):
        desk.classify(str(number))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "calls.db"


@pytest.fixture
def log(path):
    with SqliteCallLog(path, keep_arguments=True) as log:
        yield log


def on_disk(path):
    # Another process reads it: closing a file here would drop SQLite's locks on it.
    return subprocess.run(["cat", *path.parent.glob("calls.db*")], capture_output=True, check=True).stdout


def test_it_keeps_each_attempt_and_the_messages_after_interception(path):
    provider = FakeProvider([ProviderError("Down.", status=503), "rubbish", {"total": 1}])
    with SqliteCallLog(path) as log:
        engine = TramaiEngine(
            provider,
            model=["a", "b"],
            observers=[log],
            interceptors=[Redactor(r"\w+@[\w.]+", "[email]")],
            memory=MessageWindowChatMemory(),
        )
        with call_options(namespace="acme", metadata={"order": 7, "odd": object}, max_repairs=1):
            report = engine.run_blocking(engine.create(Desk).extract("Mail ann@example.org")).report
        call = log.get(report.call_id)
    assert (call.method, call.namespace, call.usage, call.error) == (
        "Desk.extract",
        "acme",
        report.usage,
        None,
    )
    assert [(each.route, (each.error or "")[:13]) for each in call.attempts] == [
        ("fake:a", "ProviderError"),
        *[(each.route, "The reply was" if each is call.attempts[-2] else "") for each in call.attempts[1:]],
    ]
    assert [each.role for each in call.messages] == ["system", "user", "assistant", "user", "assistant"]
    assert (call.metadata["order"], call.arguments, call.report.attempts) == (7, None, 3)
    assert b"ann@example.org" not in on_disk(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_cache_hits_and_failures_are_calls_too(log):
    desk = desk_on(answering({"a": '"card"', "b": "rubbish"}), observers=[log])
    for _ in range(2):
        with_options(desk, cacheable=True).classify("a")
    with pytest.raises(StructuredOutputError):
        desk.classify("b")
    failed, hit, first = log.calls()
    assert failed.error.startswith("StructuredOutputError: ")
    assert (hit.report.cached, [each.content for each in hit.messages]) == (True, ["a", '"card"'])
    assert (log.calls(failed=True), log.calls(desk.classify, failed=False)) == ([failed], [hit, first])
    assert (log.calls(since=hit.time), log.calls(limit=1), log.get("none")) == ([failed, hit], [failed], None)


async def test_it_sees_streams_tools_attachments_and_cancellation(log, path):
    def look() -> str:
        """Look up."""
        return "Found."

    @ai_service
    class Reader(Protocol):
        @operation("Read.", tools=[look])
        def read(self, file: Document) -> Iterator[str]: ...

        @operation("Wait.")
        async def wait(self) -> str: ...

    provider = FakeProvider([tool_call("look"), "Done now.", delayed(60, "Late.")])
    async with TramaiEngine(provider, model="m", observers=[log]) as engine:
        reader = engine.create(Reader)
        list(reader.read(Document.from_bytes(b"CONTENTS", name="a.txt")))
        task = asyncio.ensure_future(reader.wait())
        while len(provider.requests) < 3:  # noqa: ASYNC110
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    cancelled, streamed = log.calls()
    assert (cancelled.error, cancelled.attempts[0].duration) == ("CancelledError", None)
    assert [each.content for each in streamed.messages] == ["Read.", "", "Found.", "Done now."]
    assert streamed.messages[0].attachments[0].sha256 == hashlib.sha256(b"CONTENTS").hexdigest()
    assert b"CONTENTS" not in on_disk(path)


def test_arguments_are_for_the_log_alone_and_never_a_private_one(log, path):
    spy = Mock()
    desk_on(ECHO, observers=[log, spy], interceptors=[Redactor(r"\w+@[\w.]+", "[email]")]).reply(
        "ann@example.org", user="SECRET"
    )
    assert log.calls()[0].arguments == {"text": "ann@example.org"}
    assert b"SECRET" not in on_disk(path)
    assert "ann@example.org" not in str(spy.mock_calls)


async def test_a_value_is_kept_as_it_was_returned(log):
    data = {"total": "1.50", "due": "2024-01-31", "kind": "work", "note": 'Größe "1"', "lines": []}
    (await desk_on(FakeProvider([data]), observers=[log]).extract("x")).value.note = "Changed."
    assert log.calls()[0].value == data


def test_half_a_character_and_circular_metadata_lose_no_call(log):
    circle = {}
    circle["self"] = circle
    with call_options(namespace="\ud800", metadata=circle):
        desk_on(answering(lambda _: "Hi"), observers=[log]).reply("\ud800")
    assert log.calls(namespace="\ud800")[0].arguments.keys() == {"text"}


def test_an_iterator_in_metadata_is_left_to_its_owner(log):
    rows = iter([1, 2])
    with call_options(metadata={"job": {"rows": rows}}):
        desk_on(ECHO, observers=[log]).reply("x")
    assert log.calls()[0].metadata == {"job": {"rows": repr(rows)}}
    assert list(rows) == [1, 2]


@pytest.mark.parametrize("most_fail", [False, True])
def test_no_search_reads_the_calls_that_it_does_not_give(log, most_fail):
    for number in range(2000):
        call = log.on_call_started(CallContext("Desk", "m", call_id=str(number), conversation_id="c"))
        call.on_call_completed(CallReport(error=ValueError() if most_fail != (number < 2) else None))
    log.calls(limit=0)
    steps = []
    with log._tables.database.read() as connection:
        connection.set_progress_handler(lambda: steps.append(1), 100)
    for method, namespace, conversation, failed in itertools.product(
        [None, "Desk.m", "Desk.other"], [..., None, "other"], [None, "other"], [None, False, True]
    ):
        steps.clear()
        found = [each.call_id for each in log.calls(method, namespace, conversation, failed=failed, limit=3)]
        newest = ["1999", "1998", "1997"] if failed in (None, most_fail) else ["1", "0"]
        assert found == ([] if {"Desk.other", "other"} & {method, namespace, conversation} else newest)
        assert len(steps) < 10


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda log: log.calls(failed="no"), "failed must be True, False or None"),
        (lambda log: log.spend(by=None), "cannot group by None"),
        (lambda log: log.cases(None), "such as desk.classify"),
    ],
)
def test_a_wrong_filter_is_named(log, mistake, message):
    with pytest.raises(ConfigurationError, match=message):
        mistake(log)


def test_spend_is_grouped_and_counts_what_has_no_price(log):
    desk = desk_on(ECHO, observers=[log], prices={"fake:m": Price(input=1e6, output=1e6)})
    for namespace, model in [("a", "m"), ("a", "m"), ("a", "unpriced"), (None, "m")]:
        with_options(desk, namespace=namespace, model=model).reply("x")
    each = log.calls()[0].usage.total_tokens
    assert log.spend(by=["namespace"]) == [
        {"namespace": None, "calls": 1, "tokens": each, "cost": each, "unpriced": 0},
        {"namespace": "a", "calls": 3, "tokens": 3 * each, "cost": 2 * each, "unpriced": 1},
    ]
    [group] = log.spend(namespace=None)
    day = datetime.datetime.fromtimestamp(log.calls()[0].time, datetime.UTC).date()
    assert (group["method"], group["route"], group["day"]) == ("Desk.reply", "fake:m", day.isoformat())
    assert log.spend(by=[], since=day + datetime.timedelta(1)) == []
    with pytest.raises(ConfigurationError, match="cannot group by"):
        log.spend(by=["1; DROP TABLE x"])


def test_labels_and_answers_become_the_cases_of_one_namespace(log):
    desk = desk_on(wrong_below(1), observers=[log])
    desk.classify("0"), desk.classify("1")
    with_options(desk, namespace="other").classify("2")
    evaluate(desk.classify, card_cases(3))
    with pytest.raises(ValueError):
        desk.classify("fails")
    log.label(log.calls()[-1].call_id, "card")
    assert log.cases(desk.classify) == [Case({"text": "0"}, "card")]
    assert log.cases("Desk.classify", by_model=True)[1:] == [Case({"text": "1"}, "card", True)]
    assert log.cases("Desk.classify", "other", by_model=True) == [Case({"text": "2"}, "card", True)]
    with pytest.raises(ConfigurationError, match="has no call"):
        log.label("none", Kind.WORK)


def test_cases_need_the_arguments(path):
    with SqliteCallLog(path) as log, pytest.raises(ConfigurationError, match="keep_arguments=True"):
        desk_on(ECHO, observers=[log]).reply("x")
        log.cases("Desk.reply", by_model=True)


def test_deleting_leaves_no_text(log, path):
    desk = desk_on(ECHO, observers=[log])
    for number in range(300):
        tenant = ["GONE", "kept", None][number % 3]
        with_options(desk, namespace=tenant).reply(f"{tenant} " * (1 + number), chat=f"c{number % 2}")
        if number == 150:
            log.label(log.calls()[0].call_id, "GONE label")
    assert log.delete(namespace="GONE") == 100
    assert b"GONE" not in on_disk(path)
    assert log.delete(conversation_id="c0") == 50
    assert len(log.calls(conversation_id="c0")) == 50
    with pytest.raises(ConfigurationError, match="delete needs"):
        log.delete()
    assert log.delete(before=time.time()) == 150


def test_a_full_log_deletes_the_oldest_unlabelled_calls(path):
    with SqliteCallLog(path, max_bytes=200_000) as log:
        desk = desk_on(ECHO, observers=[log])
        for number in range(300):
            desk.reply(f"{number:<2000}")
            if number % 10 == 0:
                log.label(log.calls()[-1].call_id, "first")
        desk.reply("x" * 300_000)
        kept = [int(each.messages[0].content) for each in log.calls()]
        assert kept == [*range(299, 300 - len(kept), -1), 0]
        assert (len(kept) > 25, log.dropped) == (True, 1)
    assert path.stat().st_size < 600_000


def test_a_full_disk_fails_no_call(log, caplog):
    desk = desk_on(ECHO, observers=[log])
    with log._tables.database.read() as connection:
        connection.execute("PRAGMA max_page_count = 1")
    assert desk.reply("x" * 50_000).startswith("Said")
    assert (log.calls(), log.dropped) == ([], 1)
    assert "call_log.dropped" in caplog.text


def test_a_locked_file_stalls_no_call(log, path):
    desk = desk_on(ECHO, observers=[log])
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(50):
            desk.reply("x")
    assert (len(log.calls()), log.dropped) == (50, 0)


def test_four_forked_processes_write_one_file_and_an_exit_writes_the_rest(path):
    ending = """
work(1)
workers = [multiprocessing.get_context("fork").Process(target=work, args=(200,)) for _ in range(4)]
[each.start() for each in workers], [each.join() for each in workers], work(1)
"""
    subprocess.run([sys.executable, "-c", WRITER + ending, path], cwd=ROOT, check=True)
    with SqliteCallLog(path) as log:
        assert len({each.call_id for each in log.calls(limit=None)}) == log.spend(by=[])[0]["calls"] == 802


def test_a_killed_writer_leaves_the_file_whole(log, path):
    ending = "while True: work(20), log.calls(limit=0)"
    with subprocess.Popen([sys.executable, "-c", WRITER + ending, path], cwd=ROOT) as writer:
        while len(log.calls()) < 100 and writer.poll() is None:
            time.sleep(0.02)
        writer.kill()
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert len(log.calls(limit=None)) == log.spend(by=[])[0]["calls"] >= 100


def test_a_closed_log_counts_what_it_drops(log):
    log.close()
    desk_on(ECHO, observers=[log]).reply("x")
    assert log.dropped == 1
    with pytest.raises(StoreError, match="closed"):
        log.calls()


def test_a_learned_answer_is_logged_and_is_a_case_only_once_it_is_labelled(log):
    world = tuning.World()
    with world.engine(world.tune(), observers=[log]) as engine:
        learned = engine.create(tuning.Desk).classify("bill 0").report
    assert [each.content for each in log.get(learned.call_id).messages] == ["bill 0", '"bill"']
    assert (learned.route, log.cases("Desk.classify", by_model=True)) == ("learned", [])
    log.label(learned.call_id, "sale")
    assert log.cases("Desk.classify") == [Case({"text": "bill 0"}, "sale")]


def test_a_call_that_a_tuning_is_unsure_of_has_its_input(log):
    world = tuning.World()
    with world.engine(world.tune(unsure="raise"), observers=[log]) as engine, pytest.raises(UnsureError):
        engine.create(tuning.Desk).classify("weather")
    assert [each.content for each in log.calls()[0].messages] == ["weather"]


class Numbers(BaseModel):
    items: Iterable[int]


@ai_service
class Odd(Protocol):
    @operation(cacheable=True)
    def embed(self, texts: list[str]) -> list[Embedding]: ...

    @operation("Count.")
    def count(self) -> Numbers: ...

    @operation("Read.")
    def read(self, file: Document) -> str: ...


def odd_on(replies, log):
    return TramaiEngine(FakeProvider(replies), model="m", observers=[log]).create(Odd)


def test_an_embedding_call_has_its_texts_even_from_the_cache(log):
    odd = odd_on([[[1.0], [2.0]]], log)
    assert odd.embed(["a", "b"]) == odd.embed(["a", "b"])
    assert [[each.content for each in call.messages] for call in log.calls()] == [["a", "b"]] * 2


def test_an_answer_that_can_be_read_only_once_is_left_to_its_caller(log):
    assert list(odd_on([{"items": [1, 2]}], log).count().items) == [1, 2]


def test_a_case_with_only_an_attachments_hash_says_so(log):
    odd = odd_on(["Read."], log)
    odd.read(Document.from_bytes(b"CONTENTS", name="a.txt"))
    with pytest.raises(ConfigurationError, match="file is only the hash of an attachment"):
        evaluate(odd.read, log.cases(odd.read, by_model=True))

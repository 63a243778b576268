"""`tramai call`, `tramai eval` and `tramai log`."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.browser import chromium, opened
from tramai.cli.arguments import parse
from tramai.cli.commands import execute

APP = """
from tests.support.desk import Desk
from tramai import ProviderError, TramaiEngine
from tramai.quality import SqliteCallLog
from tramai.testing import FakeProvider
from tramai_memory import MessageWindowChatMemory

replies = {"good": '"card"', "bad": '"loan"', "down": ProviderError("Down.", status=503), "buggy": KeyError()}
replies["reader"] = {"total": 2}
log = SqliteCallLog("tramai-calls.db", keep_arguments=True)
provider = FakeProvider(lambda request: replies[request.model])
engine = TramaiEngine(provider, model="good", observers=[log], memory=MessageWindowChatMemory())
"""
EVAL = "eval app:Desk.classify cases.csv --expected Intent --column text=Body --engine app:engine"


@pytest.fixture
def tramai(tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "cases.csv").write_text("Body;Intent\n" + "".join(f"{n};card\n" for n in range(20)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(line):
        try:
            code, text = execute(parse(shlex.split(line)))
        finally:
            if app := sys.modules.pop("app", None):
                app.log.close()
        return code, json.loads(text) if text.startswith(("{", "[", '"')) else text

    return run


def test_call_prints_the_value_or_the_request(tramai, capfd):
    call = "call app:Desk.extract --engine app:engine --model reader"
    assert tramai(f"{call} text=a=b pages=2")[1]["total"] == "2"
    assert tramai(f"{call} text=007 --preview")[1]["messages"][-1]["content"].startswith("007")
    assert len(tramai("log")[1]) == 1
    assert [tramai(f"{call} {rest}")[0] for rest in ("", "txt=a", "text=a pages=x", "a")] == [2] * 4
    assert "Did you mean 'text'" in capfd.readouterr().err
    assert tramai(f"{call} text=a --model down") == (1, "")


def test_eval_exits_with_1_on_worse_and_on_nothing_else(tramai):
    assert tramai(f"{EVAL} --save base.json")[0] == 0
    codes = [tramai(f"{EVAL} --baseline base.json --model {m}")[0] for m in ("good", "bad", "down", "buggy")]
    assert codes == [0, 1, 7, 2]
    assert tramai(f"{EVAL} --baseline absent.json")[0] == 6
    assert tramai(f"{EVAL} --baseline base.json --save ./base.json --model bad")[0] == 2


def test_eval_compares_models(tramai):
    code, text = tramai(f"{EVAL} --model good --model bad --html page.html")
    assert code == 0 and "bad against good: worse by 100.0 points" in text
    assert "Score against cost" in Path("page.html").read_text("utf-8")
    assert tramai(f"{EVAL} --html")[1].startswith("<!doctype html>")


def test_eval_scores_a_single_field(tramai):
    Path("totals.csv").write_text("text,Total\na,2\nb,3\n")
    code, text = tramai(
        "eval app:Desk.extract totals.csv --expected Total --engine app:engine --model reader"
    )
    assert code == 0 and "50.0%" in text


def test_eval_loses_no_result_that_was_paid_for(tramai):
    assert [tramai(f"{EVAL} {each}")[0] for each in ("--save cases.csv/a.json", "--html .")] == [6, 6]
    assert tramai("log")[0] == 2  # there is no log, so there was no call
    assert tramai(f"{EVAL} --save base.json --html new/page.html")[0] == 0
    Path("cases.csv").write_text("Body;Intent\nother;card\n")
    assert tramai(f"{EVAL} --baseline base.json --save next.json")[0] == 2
    assert Path("next.json").is_file() and Path("new/page.html").is_file()


def test_a_label_is_text_where_the_answer_was(tramai):
    tramai("call app:Desk.reply text=Hello --engine app:engine")
    [listed] = tramai("log")[1]
    assert tramai(f"log {listed['call_id']} --label 1042")[1]["expected"] == "1042"


def test_log_lists_shows_labels_and_totals(tramai):
    assert tramai("log")[0] == 2
    for namespace in "ab":
        tramai(f"call app:Desk.classify text=Hello --engine app:engine --namespace {namespace}")
    [listed] = tramai("log --namespace a --method Desk.classify --since 2020-01-01")[1]
    shown = tramai(f"log {listed['call_id']} --label loan --engine app:engine")[1]
    assert (shown["expected"], shown["messages"][-1]) == ("loan", {"role": "assistant", "content": '"card"'})
    assert tramai(f"log {listed['call_id']} --namespace b")[0] == 2
    assert [(each["method"], each["calls"]) for each in tramai("log --spend method")[1]] == [
        ("Desk.classify", 2)
    ]
    assert len(tramai("log --spend 'method, namespace'")[1]) == 2


async def test_the_logs_page_can_be_searched_on_a_phone(tramai, tmp_path):
    text = "</div><script>alert(1)</script>" + "w" * 200
    tramai(f"call app:Desk.classify 'text={text}' --engine app:engine")
    tramai("call app:Desk.classify text=Other --engine app:engine --model down")
    assert tramai("log --html log.html") == (0, "")
    phone = {"viewport": {"width": 360, "height": 700}}
    async with chromium() as browser, opened(browser, tmp_path / "log.html", **phone) as page:
        await page.fill("#search", "ALERT classify")
        await page.locator(".entry:visible summary").click()
        assert await page.locator("#shown").inner_text() == "1 of 2"
        assert text in await page.locator(".text:visible").all_inner_texts()
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360

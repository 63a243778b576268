import json
import logging
from decimal import Decimal
from functools import partial
from typing import Protocol

import numpy as np
import pytest

from tests.support.browser import chromium, opened
from tests.support.desk import Desk, answering, card_cases, desk_on, wrong_below
from tramai import (
    Case,
    ConfigurationError,
    ModelResponse,
    Price,
    ProviderError,
    Redactor,
    SideEffect,
    SqliteResponseCache,
    StoreError,
    StructuredOutputError,
    TramaiEngine,
    ai_service,
    call_options,
    operation,
    tool,
)
from tramai.quality import Evaluation, evaluate, load_cases
from tramai.testing import FakeProvider, ReplayProvider
from tramai_memory import MessageWindowChatMemory

CASES = card_cases(60)


def scored(wrong, cases=CASES, **options):
    return evaluate(desk_on(wrong_below(wrong), **options).classify, cases)


def test_it_gives_the_score_the_cost_and_the_outcomes_in_order():
    cases = [*CASES[:3], Case({"text": "3"}, "loan")]
    result = scored(1, cases, prices={"fake:m": Price(input=1e6, output=1e6)})
    assert [(each.case, each.value, each.score) for each in result.outcomes] == list(
        zip(cases, ["loan", "card", "card", "card"], [0, 1, 1, 0], strict=True)
    )
    assert (result.score.value, result.trivial) == (0.5, 0.75)
    assert result.cost == pytest.approx(result.usage.total_tokens) != 0
    assert '"card" taken for "loan"' in str(result)


def test_a_bad_reply_scores_nothing():
    ends = [ModelResponse('"card"', finish_reason=each) for each in ("length", "refusal")]
    result = evaluate(desk_on(FakeProvider(["rubbish", *ends])).classify, CASES[:3])
    assert result.score.value == 0
    assert all(each.error is each.report.error is not None for each in result.outcomes)


def test_an_outage_is_raised_and_what_was_paid_for_is_not_paid_again(tmp_path):
    def run(provider):
        with SqliteResponseCache(tmp_path / "cache.db") as cache:
            method = desk_on(provider, cache=cache).classify
            return evaluate(method, CASES, concurrency=4, cacheable=True, cache_ttl=None)

    first = answering(lambda text: ProviderError("Down.", status=503) if text == "30" else '"card"')
    with pytest.raises(ProviderError, match="Down"):
        run(first)
    assert run(second := wrong_below(0)).score.value == 1
    assert 30 < len(first.requests) < 60
    assert len(first.requests) - 1 + len(second.requests) == 60


def test_repeats_use_no_cache_and_count_as_one_case():
    desk = desk_on(FakeProvider(['"card"', '"loan"', '"card"', '"card"']))
    result = evaluate(desk.classify, CASES[:1], repeats=4, cacheable=True)
    assert [(each.score, each.value) for each in result.outcomes] == [(0.75, "loan")]
    assert result.score.low < 0.01


def test_templates_are_replaced_for_the_evaluation_alone():
    desk = desk_on(provider := answering(lambda _: "Hi"))
    evaluate(desk.reply, [Case({"text": "a"}, "hi")], prompt="Say {{ text }}", system="Be kind.")
    desk.reply("a")
    sent = [[each.content for each in request.messages] for request in provider.requests]
    assert sent == [["Be kind.", "Say a"], ["a"]]
    with pytest.raises(ConfigurationError, match="uses 'user'"):
        evaluate(desk.reply, CASES, prompt="{{ user }}")


async def test_it_keeps_no_memory_and_no_private_argument(tmp_path):
    engine = TramaiEngine(answering(lambda _: "Hi"), model="m", memory=MessageWindowChatMemory())
    method = partial(engine.create(Desk).reply, user="SECRET")
    with call_options(conversation_id="c"):
        result = evaluate(method, [Case({"text": "a", "chat": "c"}, "no")])
    result.save(tmp_path / "a.json")
    assert not await engine.history("c")
    assert "SECRET" not in (tmp_path / "a.json").read_text() + result.to_html()
    with pytest.raises(ConfigurationError, match=r"functools\.partial"):
        evaluate(engine.create(Desk).reply, [Case({"text": "a", "user": "SECRET"}, "no")])


def test_a_function_scores_free_text():
    desk, cases = desk_on(answering(lambda _: "red and blue")), [Case({"text": "a"}, ["red", "green"])]
    share = lambda value, words: sum(word in value for word in words) / len(words)  # noqa: E731
    assert evaluate(desk.reply, cases, score=share).score.value == 0.5
    with pytest.raises(ConfigurationError, match="from 0 to 1"):
        evaluate(desk.reply, cases, score=lambda value, expected: 7)


def test_tools_that_may_change_things_are_refused_unless_they_are_given():
    def refund() -> str:
        """Pay back."""

    @tool(side_effect=SideEffect.READ_ONLY)
    def look() -> str:
        """Look up."""

    @ai_service
    class Agent(Protocol):
        @operation("{{ text }}", tools=[refund, look])
        async def help(self, text: str) -> str: ...

    agent = TramaiEngine(provider := answering(lambda _: "card"), model="m").create(Agent)
    with pytest.raises(ConfigurationError, match="would run refund for every case"):
        evaluate(agent.help, CASES)
    assert not provider.requests
    assert evaluate(agent.help, CASES, tools=[refund]).score.value == 1


def test_a_comparison_pairs_cases_in_any_order():
    good, bad = scored(0), scored(12, CASES[::-1])
    assert (bad.compare(good).verdict, good.compare(bad).verdict) == ("worse", "better")
    assert (bad.compare(good).wins, bad.compare(good).losses) == (0, 12)
    assert str(bad.compare(good)).startswith("worse by 20.0 points (")
    with pytest.raises(ConfigurationError, match="different cases"):
        good.compare(scored(0, CASES[1:]))


def test_cases_with_the_same_arguments_are_all_paired():
    twins = [Case({"text": "1"}, "card"), Case({"text": "1"}, "loan")]
    result = scored(0, twins).compare(scored(0, twins[::-1]))
    assert (result.wins, result.losses, result.verdict) == (0, 0, "unclear")


def test_the_gate_runs_on_a_recording_and_names_the_lost_cases(tmp_path, caplog):
    recording, baseline = tmp_path / "replies.json", tmp_path / "baseline.json"
    evaluate(desk_on(ReplayProvider(recording, record_from=wrong_below(1))).classify, CASES).save(baseline)
    with caplog.at_level(logging.WARNING, "tramai"):
        evaluate(desk_on(ReplayProvider(recording)).classify, CASES).assert_no_worse_than(baseline)
    assert "possible_loss=4.6" in caplog.text
    with pytest.raises(AssertionError, match=r'(?s)lost these 11:.*"text": "11"'):
        scored(12).assert_no_worse_than(baseline)


def test_a_saved_evaluation_loads_whole_with_a_line_for_each_case(tmp_path):
    replies = {"a@b.org": {"total": 1, "note": "é"}, "b": "rubbish"}
    desk = desk_on(
        answering(lambda text: replies.get(text[0], replies["a@b.org"])),
        interceptors=[Redactor(r"\w+@[\w.]+", "[email]")],
    )
    cases = [Case({"text": text}, {"total": "1", "note": None}) for text in replies]
    result = evaluate(desk.extract, cases)
    result.save(path := tmp_path / "new" / "a.json")
    loaded = Evaluation.load(path)
    assert (loaded.score, loaded.fields, str(loaded)) == (result.score, result.fields, str(result))
    assert loaded.latency == result.latency
    assert [each.case for each in loaded.outcomes] == cases
    assert isinstance(loaded.outcomes[1].error, StructuredOutputError)
    assert sum('"arguments"' in line for line in path.read_text("utf-8").splitlines()) == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"version": 2}, "upgrade"), ({"cases": [1]}, "damaged"), ({"format": ""}, "not a saved")],
)
def test_a_newer_or_damaged_file_is_refused(tmp_path, change, cause):
    scored(0).save(path := tmp_path / "a.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(StoreError, match=cause):
        Evaluation.load(path)


async def test_the_page_shows_text_as_text_and_fits_a_phone(tmp_path):
    text = "</div><script>alert(1)</script><img src=x>{{ 7*7 }}" + "w" * 200
    cases = [Case({"text": text}, {"total": 2, "note": text})]
    desks = [desk_on(answering(lambda _, n=n: {"total": n, "note": text[:50]})) for n in (1, 2)]
    first, second = (evaluate(desk.extract, cases) for desk in desks)
    (file := tmp_path / "page.html").write_text(first.to_html(second), "utf-8")
    async with chromium() as browser, opened(browser, file, viewport={"width": 360, "height": 700}) as page:
        assert await page.locator("#wrong .text").first.inner_text() == text
        assert await page.locator(".fault").count() == 3
        assert await page.locator("#chart circle").count() == 2
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360
    assert "<script" not in first._repr_html_()


def test_an_error_that_stops_it_names_its_case():
    provider = answering({"0": '"card"', "1": ProviderError("Too long.", status=400)})
    with pytest.raises(ProviderError) as raised:
        evaluate(desk_on(provider).classify, CASES[:2])
    assert raised.value.__notes__[-1].endswith("This one was for cases[1].")


def test_a_score_may_be_any_kind_of_number():
    for one in (np.True_, np.float32(1), Decimal(1)):
        result = evaluate(desk_on(wrong_below(0)).classify, CASES[:1], score=lambda *_, one=one: one)
        assert result.score.value == 1


def test_a_page_with_half_a_character_can_be_written():
    result = evaluate(desk_on(FakeProvider(['"loan"'])).classify, [Case({"text": "a\ud800b"}, "card")])
    assert "a\ufffdb".encode() in result.to_html().encode()


def test_a_path_may_start_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "cases.csv").write_text("text,expected\n0,card\n")
    scored(0, load_cases("~/cases.csv")).save("~/base.json")
    assert Evaluation.load("~/base.json").score == Evaluation.load(tmp_path / "base.json").score
    with pytest.raises(ConfigurationError, match="path must be a str or a Path, not list"):
        load_cases([])


def test_a_summary_is_safe_to_print():
    result = evaluate(desk_on(FakeProvider(['"loan"'])).classify, [Case({"text": "é\x9b\ud800"}, "card")])
    assert r"é\u009b\ud800" in str(result)

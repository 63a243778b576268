"""The rows about the learned tier. None of them calls a language model."""

import asyncio
import random
import tempfile
import time
from statistics import mean

import numpy as np

from benchmarks.tuning.tasks import KEPT, Cards, draw, text
from tramai import Case, Observation, TramaiEngine, UnsureError
from tramai.quality import Tuning, tune
from tramai.testing import FakeProvider

_CHECKED = 20  # rows of each draw of the promise that also go through a real call


def tuned(service, cases, kept=None):
    with TramaiEngine(kept.provider() if kept else FakeProvider()) as engine:
        embedding = KEPT if kept else "local"
        return tune(engine.create(service).intent, cases, embedding=embedding, model_cases=0, unsure="raise")


def answers(service, tuning, texts, kept=None):
    """The learned answer to each text, or `None`."""
    with TramaiEngine(kept.provider() if kept else FakeProvider(), tunings=[tuning]) as engine:
        method = engine.create(service).intent
        return [_answer(method, each) for each in texts]


def _answer(method, text):
    try:
        return method(text).value
    except UnsureError:
        return None


def shares(given, cases):
    """Of the calls, the share that was answered; and of those, the share that was right."""
    right = [value == case.expected for value, case in zip(given, cases, strict=True) if value is not None]
    return len(right) / len(cases), mean(right) if right else 1.0


def coverage(data, options):
    for count, draws in ((2000, 5), (len(data.bank.train), 1)):
        rows = []
        for seed in range(draws):
            tuning = tuned(data.bank.service, draw(data.bank.train, count, seed)[0], data.kept)
            rows.append(
                shares(
                    answers(data.bank.service, tuning, map(text, data.bank.test), data.kept), data.bank.test
                )
            )
        answered, right = map(mean, zip(*rows, strict=True))
        yield f"{count:,} cases, {draws} draw(s): {answered:.1%} of test calls learned, {right:.1%} right"


def promise(data, options):
    cards = [Case(case.arguments, "card" in case.expected) for case in data.bank.train]
    for count in options.sizes:
        service, cases = (Cards, cards) if count == 300 else (data.bank.service, data.bank.train)
        rows = []
        for seed in range(options.draws):
            sample, rest = draw(cases, count, seed)
            tuning = tuned(service, sample, data.kept)
            given = _in_bulk(tuning, np.array([data.kept.vectors[text(case)] for case in rest]))
            assert given[:_CHECKED] == answers(service, tuning, map(text, rest[:_CHECKED]), data.kept)
            rows.append(shares(given, rest))
            if len(rows) % 10 == 0 or len(rows) == options.draws:  # this takes minutes, so tell how it stands
                missed, answered = sum(right < 0.95 for _, right in rows), mean(each for each, _ in rows)
                yield f"{service.__name__}, {count}: missed {missed} of {len(rows)}, coverage {answered:.1%}"


def _in_bulk(tuning, vectors):
    """What calls would answer. The draws need two million answers, so this alone looks inside a tuning."""
    index, labels = tuning._tuned.index, tuning._tuned.terms.labels
    if index.classifier is None:
        return [None] * len(vectors)
    similarities = vectors @ index.vectors.T
    best, margins = index.classifier.predict(vectors, similarities)
    is_answered = (similarities.max(axis=1) >= index.least_similarity) & (margins >= index.least_margin)
    return [labels[label] if answered else None for label, answered in zip(best, is_answered, strict=True)]


def off_topic(data, options):
    bank = data.bank
    tuning = tuned(bank.service, draw(bank.train, 2000, 0)[0], data.kept)
    given = answers(bank.service, tuning, data.weather, data.kept)
    yield f"weather questions answered: {sum(each is not None for each in given)} of {len(given):,}"
    rows = []
    for seed in range(3):
        unseen = set(random.Random(seed).sample(bank.intents, 15))
        sample = draw([case for case in bank.train if case.expected not in unseen], 2000, seed)[0]
        texts = [text(case) for case in bank.test if case.expected in unseen]
        rows += answers(bank.service, tuned(bank.service, sample, data.kept), texts, data.kept)
    answered = mean(each is not None for each in rows)
    yield f"questions of 15 intents that have no case, answered (3 draws): {answered:.1%}"


class _Alarm(Observation):
    has_rung = False

    def on_call_started(self, context):
        return self

    def on_engine_event(self, name, attributes):
        self.has_rung |= name == "tramai.tuning.drift"


def drift(data, options):
    def calls_until_reported(tuning, texts):
        alarm = _Alarm()
        with TramaiEngine(data.kept.provider(), tunings=[tuning], observers=[alarm]) as engine:
            method = engine.create(data.bank.service).intent
            for count, each in enumerate(texts, 1):
                _answer(method, each)
                if alarm.has_rung:
                    return count
        return None

    false_alarms, delays = 0, []
    for seed in range(options.runs):
        sample, rest = draw(data.bank.train, 2000, seed)
        tuning, texts, chance = (
            tuned(data.bank.service, sample, data.kept),
            list(map(text, rest)),
            random.Random(seed),
        )
        # The change comes only after the quiet run, so that it has a full window of usual calls to outweigh.
        mixed = [chance.choice(data.weather) if chance.random() < 0.2 else each for each in texts[5000:7000]]
        count = calls_until_reported(tuning, texts[:5000] + mixed) or float("inf")
        false_alarms += count <= 5000
        delays += [count - 5000] * (count > 5000)
    yield f"with no change, reported in {false_alarms} of {options.runs} runs of 5,000 calls"
    yield f"then with a fifth off-topic, after {mean(delays):.0f} calls on average and {max(delays)} at most"


def speed(data, options):
    bank, seconds = data.bank, {}
    tuned(bank.service, bank.train[::100])  # imports, and the model's load
    texts = [text(case) for case in draw(bank.test, 500, 0)[0]]
    for count in (2000, 10_000):
        start = time.process_time()
        tuning = tuned(bank.service, draw(bank.train, count, 0)[0])
        seconds[count] = time.process_time() - start
        with tempfile.TemporaryDirectory() as folder:
            tuning.save(folder)
            start = time.process_time()
            tuning = Tuning.load(folder)
            loading = time.process_time() - start
        start = time.process_time()
        alone = answers(bank.service, tuning, texts)
        each = (time.process_time() - start) / len(texts)
        changed = sum(
            a != b for a, b in zip(alone, asyncio.run(_under_load(bank.service, tuning, texts)), strict=True)
        )
        yield (
            f"{count:,} cases, in CPU time: tuning {seconds[count]:.1f} s, loading {loading:.2f} s, "
            f"a call {each * 1000:.1f} ms; {changed} of {len(texts)} answers changed under load"
        )
    yield f"five times the cases take {seconds[10_000] / seconds[2000]:.1f} times as long to tune"


async def _under_load(service, tuning, texts):
    async with TramaiEngine(FakeProvider(), tunings=[tuning]) as engine:
        method = engine.create(service).intent
        return await asyncio.gather(*(asyncio.to_thread(_answer, method, each) for each in texts))

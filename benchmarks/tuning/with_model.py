"""The rows that call the default local language model."""

import json
from statistics import mean

from benchmarks.tuning.tasks import draw, text, weather, weather_service
from tramai import TramaiEngine
from tramai.quality import evaluate, tune
from tramai.testing import FakeProvider


def _outcomes(service, name, cases, tunings=()):
    with TramaiEngine(tunings=tunings) as engine:
        return evaluate(getattr(engine.create(service), name), cases, concurrency=1).outcomes


def banking(data, options):
    bank = data.bank
    sample, items = draw(bank.train, 2000, 0)[0], draw(bank.test, 500, 0)[0]
    with TramaiEngine() as engine:
        tuning = tune(engine.create(bank.service).intent, sample, model_cases=options.model_cases)
    yield from str(tuning).splitlines()[1:3]
    outcomes = _outcomes(bank.service, "intent", items, [tuning])
    yield f"tuned: {mean(each.score for each in outcomes):.1%} of {len(outcomes)} items"
    hard = [each.score for each in outcomes if each.report.route != "learned"]
    yield f"the model got {sum(hard):.0f} of the {len(hard)} that were left to it"
    # The lowest of targets makes the classifier answer every input that is like the cases.
    with TramaiEngine() as engine:
        bold = tune(engine.create(bank.service).intent, sample, accuracy=0.01, unsure="raise")
    learned = [each.score for each in _outcomes(bank.service, "intent", items, [bold]) if not each.error]
    yield f"the classifier alone: {mean(learned):.1%} of the {len(learned)} items that are like the cases"
    untuned = _outcomes(bank.service, "intent", items[: options.items])
    yield f"untuned: {mean(each.score for each in untuned):.1%} of {len(untuned)} items"


def slots(data, options):
    sample, items = (
        draw(weather(options.cases, "train"), 300, 0)[0],
        weather(options.cases, "test")[: options.items],
    )
    service = weather_service()
    with TramaiEngine(_right_with_examples(sample) if options.skip_trial else None) as engine:
        tuning = tune(engine.create(service).slots, sample, model_cases=options.model_cases)
    yield "examples are on, with no real trial" if options.skip_trial else str(tuning).splitlines()[2]
    for name, each, tunings in (
        ("Quoted and examples", service, [tuning]),
        ("neither", weather_service(str), []),
    ):
        outcomes = []
        for start in range(0, len(items), 20):  # this takes minutes, so tell how it stands
            outcomes += _outcomes(each, "slots", items[start : start + 20], tunings)
            yield f"with {name}: {_f1(outcomes)}"


def _right_with_examples(cases):
    """A stand-in for the model, with which a trial switches the examples on at once."""
    expected = {text(case): json.dumps(case.expected) for case in cases}
    return FakeProvider(
        lambda request: expected.get(request.messages[-1].content, "?") if len(request.messages) > 6 else "?"
    )


def _f1(outcomes):
    """Over filled slots. A failed call misses all of its own."""
    right = given = wanted = 0
    for each in outcomes:
        found, expected = _filled({} if each.error else dict(each.value)), _filled(each.case.expected)
        right, given, wanted = right + len(found & expected), given + len(found), wanted + len(expected)
    failed = sum(each.error is not None for each in outcomes)
    return f"F1 {2 * right / (given + wanted):.2f} on {len(outcomes)} items, of which {failed} failed"


def _filled(slots):
    return {(name, " ".join(value.casefold().split())) for name, value in slots.items() if value}

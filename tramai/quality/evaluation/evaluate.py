"""`evaluate`: a method's score on labelled cases."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Unpack

from tramai.core.cases import Case
from tramai.core.checks import check_number
from tramai.core.extras import require
from tramai.core.results import CallReport
from tramai.core.usage import NO_USAGE, total_cost
from tramai.engine.service_method import ServiceMethod
from tramai.quality.cases.checking import check_cases
from tramai.quality.cases.data import canonical
from tramai.quality.cases.held import split_held
from tramai.quality.cases.running import run_cases
from tramai.quality.evaluation.evaluation import Evaluation
from tramai.quality.evaluation.measurement import Measurement
from tramai.quality.evaluation.scorer import Scorer
from tramai.service.options import OptionKeywords


def evaluate(
    method: Callable[..., Any],
    cases: Iterable[Case],
    score: Callable[[Any, Any], float] | None = None,
    repeats: int = 1,
    concurrency: int = 32,
    prompt: str | None = None,
    system: str | None = None,
    **options: Unpack[OptionKeywords],
) -> Evaluation:
    """Call `method` on each case, and score its answers by its return type. It blocks until all have ended.

        now, cheap = evaluate(desk.classify, cases), evaluate(desk.classify, cases, model="small")
        print(cheap.compare(now))

    A reply that is invalid, cut off or refused scores 0. No chat memory is read or written.

    Args:
        method: A service's method, blocking or async. Give a `Private` with `functools.partial`.
        cases: From `load_cases`, from `SqliteCallLog.cases`, or your own.
        score: For free text: `score(value, expected)` gives 0 to 1, in place of the scoring by type.
        repeats: The calls for each case. Above 1, no cache is used.
        concurrency: The most calls in flight.
        prompt: A template in place of the operation's prompt.
        system: A template in place of the service's system prompt.
        options: Those of `call_options`, such as `model`.

    Returns:
        The score with its interval, each field's score, the cost, and each case's outcome.

    Raises:
        ConfigurationError: Before any call, if a case does not fit the method, or if a tool may have side
            effects and `tools=` is not given.
        ProviderError: A request failed for good. That says nothing of the method, so nothing is scored.
    """
    require("eval", "evaluate", "scipy")
    check_number("repeats", repeats, whole=True)
    check_number("concurrency", concurrency, whole=True)
    target = ServiceMethod.of(method, "evaluate").with_templates(prompt, system)
    target = target.with_options({**options, "cacheable": False} if repeats > 1 else options)
    scorer = Scorer(target.binding.output, score)
    checked, held = split_held(target, check_cases(target, cases, any_expected=score is not None))
    trivial = scorer.trivial(checked)  # first, so that a faulty `score` shows before anything is paid for
    repeated = [each for each in checked for _ in range(repeats)]
    calls = run_cases(target, repeated, purpose="evaluate", concurrency=concurrency)
    reports = [each.report for each in calls]
    measured = Measurement(
        method=target.name,
        setup=_setup(reports, {**options, "prompt": prompt, "system": system}),
        rows=[scorer.scored(each, calls[n * repeats : (n + 1) * repeats]) for n, each in enumerate(checked)],
        held=frozenset(canonical(each.arguments) for each in held),
        left_out=len(held),
        repeats=repeats,
        trivial=trivial,
        usage=sum((each.total_usage for each in reports), NO_USAGE),
        cost=total_cost(each.total_cost for each in reports),
        latency=round(statistics.median(each.duration for each in reports), 6),
    )
    return Evaluation(measured)


def _setup(reports: Sequence[CallReport], changes: Mapping[str, Any]) -> str:
    """The routes that answered, and what else was changed, such as "openai:small, other prompt"."""
    routes = Counter(each.route for each in reports if each.route)
    settings = [f"{name}={changes[name]}" for name in ("temperature", "reasoning") if name in changes]
    texts = [f"other {name}" for name in ("prompt", "system", "instructions") if changes.get(name)]
    return ", ".join([" + ".join(name for name, _ in routes.most_common()) or "no route", *settings, *texts])

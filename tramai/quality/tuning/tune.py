"""`tune`: its arguments and their checks. The libraries that it needs are imported when it is called."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal, Unpack

from tramai.core.cases import Case
from tramai.core.checks import Check, expect, mistakes, number_problem, sift
from tramai.core.extras import require
from tramai.engine.service_method import ServiceMethod
from tramai.quality.tuning.tuning import Tuning
from tramai.service.options import OptionKeywords

_share = expect(
    "a number between 0 and 1, such as 0.95", lambda value: isinstance(value, float) and 0 < value < 1
)
_count = partial(number_problem, whole=True, zero=True)


def _is_names(value: object) -> bool:
    names = value if isinstance(value, list | tuple) else [value]
    return bool(names) and all(isinstance(name, str) and name.strip() for name in names)


_CHECKS: dict[str, Check] = {
    "accuracy": _share,
    "confidence": _share,
    "embedding": expect('"local", "provider:model", an alias, or a list of them', _is_names),
    "model_cases": _count,
    "unsure": expect('"model" or "raise"', lambda value: value in ("model", "raise")),
    "share_cases": expect("True or False", lambda value: isinstance(value, bool)),
    "seed": _count,
}


def tune(
    method: Callable[..., Any],
    cases: Iterable[Case],
    accuracy: float = 0.95,
    confidence: float = 0.9,
    embedding: str | Sequence[str] = "local",
    model_cases: int = 300,
    unsure: Literal["model", "raise"] = "model",
    share_cases: bool = False,
    seed: int = 0,
    **options: Unpack[OptionKeywords],
) -> Tuning:
    """Learn from `cases` to answer most calls of a method with no language model. It blocks.

        tuning = tune(desk.classify, load_cases("tickets.csv", expected="intent"))
        engine = TramaiEngine(tunings=[tuning])

    A method that returns a `Literal`, an enum or a `bool` gets a classifier, which answers where it is sure
    enough. Other calls, and other types, go to the model, with the nearest cases as examples if that helps.

    Args:
        method: A method of a service. Give a `Private` with `functools.partial`.
        cases: A random sample of the method's calls, with their right answers.
        accuracy: The least share of learned answers that must match the label that they would be given.
        confidence: The share of samples for which that must hold. Hand-picked cases, changed traffic, or
            tuning again until the classifier is kept, void the promise.
        embedding: The embedding model. "local" is the built-in one, whatever the engine's providers.
        model_cases: On how many cases at most the model is tried, once with examples and once without.
            With 0 it is not called, and gets no examples.
        unsure: With "raise", a call that has no learned answer raises `UnsureError` and asks no model.
        share_cases: Whether a tuning with no namespace shows its cases as examples to every namespace.
        seed: Fixes the folds, and the cases of the trial.
        **options: As in `call_options`. With `namespace`, the tuning serves that namespace alone.

    Returns:
        The tuning. If the promise cannot be shown its coverage is 0, and its summary says why.

    Raises:
        ConfigurationError: An argument or a case is wrong, or the method has tools, attachments or a stream.
        ProviderError: The embedding model or the language model could not be reached.
    """
    keywords: dict[str, Any] = {
        "accuracy": accuracy,
        "confidence": confidence,
        "embedding": embedding,
        "model_cases": model_cases,
        "unsure": unsure,
        "share_cases": share_cases,
        "seed": seed,
    }
    if problems := sift(keywords, _CHECKS)[1]:
        raise mistakes("The call of tune", problems)
    tuned = ServiceMethod.of(method, "tune").with_options(options)
    tuned.runtime.check_open()
    require("tuning", "tune", "numpy", "scipy", "sklearn")
    from tramai.quality.tuning.making import Request, make_tuning

    return make_tuning(tuned, cases, Request(**keywords))

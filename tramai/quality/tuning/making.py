"""The steps of making a tuning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tramai.core.cases import Case
from tramai.core.checks import mistakes
from tramai.core.errors import ConfigurationError
from tramai.engine.routes.route import Route
from tramai.engine.service_method import ServiceMethod
from tramai.engine.tunings import (
    BoundTuning,
    embedding_identity,
    embedding_routes,
    signature,
    why_not_tunable,
)
from tramai.learned.index import Floats, label_numbers
from tramai.learned.signature import labels_of
from tramai.learned.tuned import EmbeddingModel, Terms, Tuned, digest
from tramai.quality.cases.checking import CheckedCase, check_cases
from tramai.quality.statistics import Estimate
from tramai.quality.tuning.findings import Findings, Trial
from tramai.quality.tuning.gathering import embed_cases, gather
from tramai.quality.tuning.learning import learn
from tramai.quality.tuning.trial import run_trial
from tramai.quality.tuning.tuning import Tuning

_EXAMPLES = 8


@dataclass(frozen=True, slots=True)
class Request:
    """The keywords of `tune`."""

    accuracy: float
    confidence: float
    embedding: str | Sequence[str]
    model_cases: int
    unsure: Literal["model", "raise"]
    share_cases: bool
    seed: int


def make_tuning(method: ServiceMethod, cases: Iterable[Case], request: Request) -> Tuning:
    # As it was declared, which is what an engine checks, and then with the options of this call.
    as_declared = why_not_tunable(method.operation, method.operation.settings)
    if why := as_declared or why_not_tunable(method.operation, method.binding.settings):
        raise ConfigurationError(f"{method.name} cannot be tuned: {why}.")
    binding, options, problems = method.binding, method.options, list[str]()
    types = signature(method.operation, binding.output)
    labels = labels_of(types)
    routes = embedding_routes(method.runtime, request.embedding, problems, options.api_keys)
    if request.unsure == "raise" and not labels:
        problems.append(
            'With unsure="raise" every call would fail: only a Literal, an enum or a bool is learned.'
        )
    if problems:
        raise mistakes(f"The tuning of {method.name}", problems)

    checked = check_cases(method, cases)
    gathered, conflicts = gather(method, checked, is_choice=bool(labels))
    pairs = sorted(
        zip(gathered, embed_cases(method, gathered, routes), strict=True), key=lambda p: p[1] is None
    )
    held, vectors = [case.held for case, _ in pairs], [vector for _, vector in pairs if vector is not None]
    if not vectors:
        raise ConfigurationError(
            f"Every case of {method.name} is blank or too long to embed. "
            "Name a model that reads more, with embedding=."
        )
    index, baseline, findings, sureness = learn(
        vectors,
        label_numbers([each.expected for each in held[: len(vectors)]], labels) if labels else None,
        labels,
        len(held),
        Findings(
            accuracy=request.accuracy,
            confidence=request.confidence,
            seed=request.seed,
            coverage=Estimate(0.0, 0.0, 0.0),
            repeats=len(checked) - len(held),
            conflicts=conflicts,
        ),
    )
    setting = request.embedding if isinstance(request.embedding, str) else list(request.embedding)
    terms = Terms(
        method=method.name,
        namespace=options.namespace,
        signature=types,
        embedding=EmbeddingModel(setting, *embedding_identity(routes)),
        unsure=request.unsure,
        share_cases=request.share_cases,
        examples=0,
        routes=[route.name for route in binding.routes],
        instructions=digest(options.values.get("instructions")),
        labels=labels,
        baseline=baseline,
    )
    tuned = Tuned(terms, held, index)
    if request.unsure == "raise" or not request.model_cases or len(vectors) < 2:
        return Tuning(tuned, findings)
    tried = [pairs[place][0].checked for place in _hardest(sureness, request.model_cases, request.seed)]
    tuned = replace(tuned, terms=replace(terms, examples=_EXAMPLES))
    trial = _trial(method, tuned, routes, tried)
    return Tuning(tuned if trial.helps else replace(tuned, terms=terms), replace(findings, trial=trial))


def _hardest(sureness: Floats, count: int, seed: int) -> list[int]:
    """The model will get the calls that the learned tier leaves, so those are the ones to try it on."""
    shuffled = np.random.default_rng(seed).permutation(len(sureness))
    return list(shuffled[np.argsort(sureness[shuffled], kind="stable")][:count].tolist())


def _trial(method: ServiceMethod, tuned: Tuned, routes: tuple[Route, ...], cases: list[CheckedCase]) -> Trial:
    """Both sides leave out any tuning that the engine has already."""
    examples_only = replace(tuned, index=replace(tuned.index, classifier=None))
    bound = BoundTuning(examples_only, routes, (), monitor=None)
    return run_trial(method.with_tunings({}), method.with_tunings({tuned.terms.namespace: bound}), cases)

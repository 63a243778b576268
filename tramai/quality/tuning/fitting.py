"""Fits the classifier, and finds what it would say of each case if it had not seen that one."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from tramai.learned.index import Classifier, Floats, Ints

_FOLDS = 5
_UNLIKE_SHARE = 0.05
_ROUNDING = 1e-5  # of a cosine in 32 bits
# Chosen on training rows of Banking77. Both are divided by the vectors' variance, so that they suit a model
# whose vectors all lie close together as well.
_INVERSE_PENALTY = 14.0
_SIMILARITY_WEIGHT = 10.0
_ROWS = 512  # of similarities that are in memory at once


class HeldOut(NamedTuple):
    """For each case, the label and margin of a classifier that was fitted without it."""

    labels: Ints
    margins: Floats


def familiarity(vectors: Floats) -> tuple[Floats, float]:
    """Each case's similarity to its nearest other case, and the least that 95% of them have."""
    nearest = np.empty(len(vectors))
    for rows in _chunks(np.arange(len(vectors))):
        similarities = vectors[rows] @ vectors.T
        similarities[np.arange(len(rows)), rows] = -1
        nearest[rows] = similarities.max(axis=1)
    return nearest, float(np.quantile(nearest, _UNLIKE_SHARE, method="lower")) - _ROUNDING


def fit(vectors: Floats, labels: Ints) -> Classifier:
    """`labels` must have two different ones at least."""
    centre = vectors.mean(axis=0)
    variance = max(float(np.square(vectors - centre).sum(axis=1).mean()), 1e-6)
    scale = variance**-0.5
    with warnings.catch_warnings():
        # A rough fit, or one with few cases for each label, is tested like any other.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        # Heavier cases are a lighter penalty. Its own parameter is named differently from scikit-learn 1.10.
        model = LogisticRegression(max_iter=200).fit(
            (vectors - centre) * scale, labels, sample_weight=np.full(len(labels), _INVERSE_PENALTY)
        )
    weights, bias = model.coef_ * scale, model.intercept_
    if len(weights) == 1:  # for two labels it gives only the second's odds
        weights, bias = np.vstack([0 * weights, weights]), np.append(0, bias)
    bias = bias - weights @ centre
    return Classifier(
        labels, weights.astype(np.float32), bias.astype(np.float32), _SIMILARITY_WEIGHT / variance
    )


def held_out(vectors: Floats, labels: Ints, seed: int) -> HeldOut:
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_label = shuffled[np.argsort(labels[shuffled], kind="stable")]  # so that folds share each label evenly
    found = HeldOut(np.zeros_like(labels), np.zeros(len(labels)))
    for fold in range(min(_FOLDS, len(labels))):
        tested = by_label[fold::_FOLDS]
        known = np.setdiff1d(shuffled, tested)
        if len(np.unique(labels[known])) < 2:
            found.labels[tested] = labels[known[0]]
            continue
        seen = vectors[known]
        classifier = fit(seen, labels[known])
        for rows in _chunks(tested):
            found.labels[rows], found.margins[rows] = classifier.predict(
                vectors[rows], vectors[rows] @ seen.T
            )
    return found


def _chunks(rows: Ints) -> Iterator[Ints]:
    return (rows[start : start + _ROWS] for start in range(0, len(rows), _ROWS))

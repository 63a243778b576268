"""The cases' vectors, and the classifier over them. It needs numpy alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic_core import to_json

Floats = NDArray[np.floating]
Ints = NDArray[np.intp]


def unit(vectors: ArrayLike) -> NDArray[np.float32]:
    """Each vector at length 1, so that a dot product is a cosine."""
    array = np.asarray(vectors, dtype=np.float64)
    lengths = np.maximum(np.linalg.norm(array, axis=-1, keepdims=True), 1e-30)
    return np.asarray(array / lengths, dtype=np.float32)


def label_numbers(answers: Sequence[Any], labels: Sequence[Any]) -> Ints:
    """The place of each answer among `labels`."""
    places = {to_json(label): place for place, label in enumerate(labels)}  # by JSON, since True == 1
    return np.array([places[to_json(each)] for each in answers], dtype=np.intp)


class Classifier:
    """A label's score is linear in the input's vector, and in its similarity to that label's nearest case.

    `case_labels` has each case's label as a number. The rows of `weights` are those that occur, in order.
    """

    def __init__(self, case_labels: Ints, weights: Floats, bias: Floats, similarity_weight: float) -> None:
        self.weights, self.bias, self.similarity_weight = weights, bias, similarity_weight
        self._by_label = np.argsort(case_labels, kind="stable")
        self._labels, self._starts = np.unique(case_labels[self._by_label], return_index=True)

    def predict(self, vectors: Floats, similarities: Floats) -> tuple[Ints, Floats]:
        """Each row's best label, and its margin: by how much that is likelier than the next, from 0 to 1."""
        nearest = np.maximum.reduceat(similarities[:, self._by_label], self._starts, axis=1)
        scores = np.vecdot(vectors[:, None], self.weights) + self.bias + self.similarity_weight * nearest
        odds = np.exp(scores.astype(np.float64) - scores.max(axis=1, keepdims=True))
        second, first = np.partition(odds, -2, axis=1)[:, -2:].T
        return self._labels[scores.argmax(axis=1)], (first - second) / odds.sum(axis=1)


class Judgement(NamedTuple):
    is_familiar: bool
    label: int | None  # where the classifier is sure enough
    nearest: list[int]  # cases, the nearest first


@dataclass(frozen=True, slots=True, eq=False)
class Index:
    vectors: NDArray[np.float32]  # of the cases
    least_similarity: float  # to its nearest case, below which an input is unlike the cases
    classifier: Classifier | None
    least_margin: float

    def judge(self, embedding: ArrayLike, nearest: int) -> Judgement:
        vector = unit(embedding)
        # Row by row: a matrix product would start threads, and round by how the work is shared out.
        similarities = np.vecdot(self.vectors, vector)
        is_familiar, label = bool(similarities.max() >= self.least_similarity), None
        if is_familiar and self.classifier is not None:
            labels, margins = self.classifier.predict(vector[None], similarities[None])
            label = int(labels[0]) if margins[0] >= self.least_margin else None
        return Judgement(is_familiar, label, highest(similarities, nearest))


def highest(similarities: Floats, count: int) -> list[int]:
    """The places of the `count` highest, the highest first."""
    if (count := min(count, len(similarities))) == 0:
        return []
    chosen = np.argpartition(-similarities, count - 1)[:count]
    return sorted(chosen.tolist(), key=lambda place: (-similarities[place], place))

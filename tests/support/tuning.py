"""A small world to tune in: a text's first word is its subject, and its vector lies near that subject's."""

import random
from typing import Literal, Protocol

import pytest

from tests.support.programs import unavailable
from tramai import (
    Case,
    ContextWindowError,
    Embedding,
    Observation,
    ProviderError,
    ProviderRegistry,
    Result,
    TramaiEngine,
    ai_service,
    operation,
)
from tramai.quality import tune
from tramai.testing import FakeProvider

SUBJECTS = ("bill", "bug", "sale", "weather")
Team = Literal["bill", "bug", "sale", "legal"]
EMBEDDING = "vectors:small"


@ai_service
class Desk(Protocol):
    @operation("Which team? {{ text }}")
    def classify(self, text: str) -> Result[Team]: ...


def vector(text):
    if len(text) > 1000:
        raise ContextWindowError("Too long.", status=400)
    chance, words = random.Random(text), text.casefold().split()
    return [float(each in words) for each in SUBJECTS] + [chance.gauss(0, 0.1) for _ in range(6)]


def cases(count=300, start=0):
    return [Case({"text": f"{SUBJECTS[n % 3]} {n}"}, SUBJECTS[n % 3]) for n in range(start, start + count)]


class World:
    """A language model and an embedding model, both fakes."""

    def __init__(self, replies=lambda request: '"legal"'):
        self.model = FakeProvider(replies)
        self.vectors = FakeProvider(lambda request: [vector(each.content) for each in request.messages])

    def engine(self, *tunings, **options):
        registry = ProviderRegistry({"chat": self.model, "vectors": self.vectors})
        return TramaiEngine(registry, model="chat:big", tunings=tunings, **options)

    def tune(self, given=None, service=Desk, name="classify", interceptors=(), **options):
        with self.engine(interceptors=interceptors) as engine:
            options = {"embedding": EMBEDDING, "model_cases": 0, **options}
            return tune(getattr(engine.create(service), name), cases() if given is None else given, **options)


class Events(Observation):
    def __init__(self):
        self.events, self.reports = [], []

    def on_call_started(self, context):
        return self

    def on_engine_event(self, name, attributes):
        self.events.append((name, attributes))

    def on_call_completed(self, report):
        self.reports.append(report)

    def named(self, name):
        return [attributes for each, attributes in self.events if each == name]


@ai_service(model="local")
class _Local(Protocol):
    @operation
    def embed(self, text: str) -> Embedding: ...


def local_embedding_model():
    """Fetch it, or skip the test."""
    pytest.importorskip("onnxruntime")
    try:
        with TramaiEngine() as engine:
            engine.create(_Local).embed("hello")
    except ProviderError as error:
        unavailable(str(error))

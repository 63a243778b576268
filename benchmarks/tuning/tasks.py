"""The data sets, the services that are tuned on them, and vectors that are kept between draws."""

import json
import random
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
from pydantic import BaseModel

from tramai import Case, Embedding, Quoted, Result, TramaiEngine, ai_service, operation
from tramai.quality import load_cases
from tramai.testing import FakeProvider

KEPT = "kept"  # as `embedding=`: the local model's own vectors, looked up


class Banking:
    def __init__(self, folder):
        self.train, self.test = (
            [Case({"text": each.arguments["text"]}, each.expected) for each in load_cases(path, "category")]
            for path in (folder / "banking77/train.csv", folder / "banking77/test.csv")
        )
        self.intents = sorted({case.expected for case in self.train})
        Intent = Literal[tuple(self.intents)]

        @ai_service(f"Say what a bank's customer wants. Answer with one of: {', '.join(self.intents)}.")
        class Bank(Protocol):
            @operation("{{ text }}")
            def intent(self, text: str) -> Result[Intent]: ...

        self.service = Bank


@ai_service
class Cards(Protocol):
    @operation("Is this about a card? {{ text }}")
    def intent(self, text: str) -> Result[bool]: ...


def weather(folder, split):
    lines = (folder / f"snips/weather_{split}.jsonl").read_text(encoding="utf-8").splitlines()
    return [Case({"text": row.pop("text")}, row) for row in map(json.loads, lines)]


def weather_service(text_type=Quoted):
    class Slots(BaseModel):
        city: text_type | None
        state: text_type | None
        country: text_type | None
        time: text_type | None
        condition: text_type | None

    @ai_service(
        "From a question about the weather, copy the words that name the city, state, country, time and "
        "weather condition. Use null for each that it does not name.",
        max_tokens=120,
    )
    class Weather(Protocol):
        @operation("{{ text }}")
        def slots(self, text: str) -> Slots: ...

    return Weather


def text(case):
    return case.arguments["text"]


def draw(cases, count, seed):
    """A random sample, and the rest."""
    shuffled = random.Random(seed).sample(cases, len(cases))
    return shuffled[:count], shuffled[count:]


@ai_service(model="local")
class _Embedder(Protocol):
    @operation
    def embed(self, texts: list[str]) -> list[Embedding]: ...


class Kept:
    """Each text is embedded once by the local model. With `path`, also once for all runs."""

    def __init__(self, texts, path: Path | None):
        texts = sorted(set(texts))
        if path is not None and path.exists():
            vectors = np.load(path)
        else:
            with TramaiEngine() as engine:
                vectors = np.array(engine.create(_Embedder).embed(texts), dtype=np.float32)
            if path is not None:
                np.save(path, vectors)
        self.vectors = dict(zip(texts, vectors, strict=True))

    def provider(self):
        return FakeProvider(
            lambda request: [self.vectors[each.content].tolist() for each in request.messages]
        )

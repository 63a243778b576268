"""A service with a method of each kind, and an observer that keeps what it is told."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Protocol

from pydantic import BaseModel

from tramai import Observation, Partial, Result, Stream, StreamChunk, ai_service, operation


class Person(BaseModel):
    name: str
    age: int


@ai_service
class Desk(Protocol):
    @operation("{{ text }}")
    def say(self, text: str) -> str: ...

    @operation("{{ text }}")
    async def ask(self, text: str) -> str: ...

    @operation("{{ text }}")
    async def reported(self, text: str) -> Result[str]: ...

    @operation("{{ text }}")
    async def person(self, text: str) -> Person: ...

    @operation("{{ text }}")
    def stream(self, text: str) -> Stream[str]: ...

    @operation("{{ text }}")
    def pieces(self, text: str) -> Iterator[str]: ...

    @operation("{{ text }}")
    def chunks(self, text: str) -> AsyncIterator[StreamChunk]: ...

    @operation("{{ text }}")
    def people(self, text: str) -> AsyncIterator[Person]: ...

    @operation("{{ text }}")
    def growing(self, text: str) -> AsyncIterator[Partial[Person]]: ...


async def collect(stream):
    return [piece async for piece in stream]


async def ask_by(kind, desk, text="Hi"):
    """The text of one call, made in the way that `kind` names."""
    if kind == "async":
        return await desk.ask(text)
    if kind == "stream":
        return "".join(await collect(desk.stream(text)))
    return await asyncio.to_thread(
        lambda: desk.say(text) if kind == "blocking" else "".join(desk.pieces(text))
    )


KINDS = ["async", "blocking", "stream", "blocking stream"]


class Recorder(Observation):
    def __init__(self):
        self.contexts, self.requests, self.responses, self.failures = [], [], [], []
        self.parse_failures, self.events, self.reports = [], [], []

    def on_call_started(self, context):
        self.contexts.append(context)
        return self

    def on_provider_request(self, request):
        self.requests.append(request)

    def on_provider_response(self, response):
        self.responses.append(response)

    def on_provider_failure(self, error):
        self.failures.append(error)

    def on_structured_parse_failure(self, raw, summary):
        self.parse_failures.append((raw, summary))

    def on_engine_event(self, name, attributes):
        self.events.append((name, attributes))

    def on_call_completed(self, report):
        self.reports.append(report)

    def named(self, name):
        return [attributes for each, attributes in self.events if each == f"tramai.{name}"]

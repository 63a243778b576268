import asyncio
import inspect
import socket
from collections.abc import AsyncIterator
from typing import Protocol, runtime_checkable

import pytest

from tests.support.services import Desk, Person
from tramai import (
    ConfigurationError,
    ConversationId,
    ProviderRegistry,
    Result,
    TramaiEngine,
    ai_service,
    operation,
    with_options,
)
from tramai.testing import FakeProvider


def test_every_mistake_is_listed_at_once(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)

    @ai_service(model="openai:gpt-6-luna", temprature=1)
    class Bad(Protocol):
        def bare(self) -> str: ...

        @operation("{{ txet }}")
        def typo(self, text: str) -> str: ...

        @operation("{{ text")
        def syntax(self, text: str) -> str: ...

        @operation("Go.", model="opnai:x")
        def provider(self) -> str: ...

        @operation("Go.", model="gpt")
        def prefix(self) -> str: ...

        @operation("Go.")
        def opaque(self) -> socket.socket: ...

        @operation("Go.")
        def untyped(self): ...

        @operation("Go.")
        def undefined(self) -> "Missing": ...  # noqa: F821

        @operation("{{ who }}", cacheable=True)
        def chat(self, who: ConversationId) -> str: ...

        @operation("Go.", cacheable=True)
        def stream(self) -> AsyncIterator[str]: ...

        @operation("Go.")
        async def awaited(self) -> AsyncIterator[str]: ...

        @operation("Go.", timeout=-1)
        def nested(self) -> Result[AsyncIterator[str]]: ...

        @operation
        def silent(self) -> str: ...

    with pytest.raises(ConfigurationError) as caught:
        TramaiEngine().create(Bad)
    lines = str(caught.value).splitlines()
    for place, words in [
        ("@ai_service", "Did you mean 'temperature'"),
        ("bare", "@operation"),
        ("typo", "Did you mean 'text'"),
        ("syntax", "not valid Jinja2"),
        ("provider", "Did you mean 'openai'"),
        ("prefix", '"provider:gpt"'),
        ("opaque", "return type"),
        ("untyped", "no return type"),
        ("undefined", "Missing"),
        ("chat", "never sent"),
        ("chat", "needs a memory"),
        ("chat", "cannot be cacheable"),
        ("stream", "cannot be cacheable"),
        ("awaited", "plain `def`"),
        ("nested", "timeout must be"),
        ("nested", "cannot be returned"),
        ("silent", "nothing to send"),
    ]:
        assert any(line.startswith(f"  - {place}: ") and words in line for line in lines), (place, lines)
    assert sum("OPENAI_API_KEY" in line for line in lines) == 1


def test_a_plain_class_is_refused():
    class Plain:
        @operation("Go.")
        def run(self) -> str: ...

    with pytest.raises(ConfigurationError, match=r"(?s)not a Protocol.*@ai_service"):
        TramaiEngine(FakeProvider()).create(Plain)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: TramaiEngine("openai:gpt"), "model="),
        (lambda: TramaiEngine(FakeProvider), "must be a provider"),
        (lambda: TramaiEngine(retry=3), "RetryPolicy"),
        (lambda: TramaiEngine(cache={}), "get, put"),
        (lambda: TramaiEngine(interceptors=[object()]), "intercept_request"),
        (lambda: TramaiEngine(observers=[object()]), "on_call_started"),
        (lambda: ProviderRegistry({"a:b": FakeProvider()}), "no colon"),
        (lambda: ProviderRegistry(models={"smart": []}), "smart"),
        (
            lambda: TramaiEngine(ProviderRegistry(models={"a": "b", "b": "a"}), model="a").create(Desk),
            "itself",
        ),
        (lambda: TramaiEngine(ProviderRegistry({"x": FakeProvider()})).create(Desk), "No model is named"),
        (
            lambda: TramaiEngine(ProviderRegistry({"x": FakeProvider()}), model="openai:m").create(Desk),
            "no provider",
        ),
        (lambda: with_options(Desk, timeout=1), "engine.create"),
    ],
)
def test_a_wrong_set_up_names_its_fix(build, words):
    with pytest.raises(ConfigurationError, match=words):
        build()


def test_the_proxy_looks_like_its_protocol():
    engine = TramaiEngine(FakeProvider())
    desk = engine.create(Desk)
    assert "Desk" in repr(desk)
    assert desk == desk != engine.create(Desk)
    assert len({desk, desk}) == 1
    assert str(inspect.signature(desk.say)) == "(text: str) -> str"
    assert inspect.signature(desk.person).return_annotation is Person
    assert desk.say.__name__ == "say"
    assert inspect.iscoroutinefunction(desk.ask)
    assert asyncio.iscoroutinefunction(desk.ask)
    assert not inspect.iscoroutinefunction(desk.say)
    assert not inspect.iscoroutinefunction(desk.stream)


def test_a_protocol_inherits_operations_and_keeps_its_members():
    @ai_service
    @runtime_checkable
    class Base(Protocol):
        @operation("One.")
        def one(self) -> str: ...

    @ai_service(system="Be kind.")
    class Child(Base, Protocol):
        @operation("Two.")
        def two(self) -> str: ...

    class ByHand:
        def one(self): ...

    with TramaiEngine(FakeProvider(lambda request: " ".join(m.content for m in request.messages))) as engine:
        child = engine.create(Child)
        assert (child.one(), child.two()) == ("Be kind. One.", "Be kind. Two.")
    assert isinstance(child, Base)
    assert isinstance(ByHand(), Base)

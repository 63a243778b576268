from collections.abc import Iterator
from typing import Protocol
from unittest.mock import Mock

import pytest

from tests.support.providers import KEY, each_api, provider_for
from tests.support.server import Server
from tramai import ConfigurationError, Redactor, TramaiEngine, ai_service, call_options, operation
from tramai.testing import FakeProvider
from tramai_memory import MessageWindowChatMemory


def look(name: str) -> str:
    """Look a name up."""


@ai_service(system="Be brief.")
class Helper(Protocol):
    @operation("Count: {{ text }}", tools=[look])
    def count(self, text: str, unit: str = "words") -> list[int]: ...

    @operation("{{ text }}")
    def say(self, text: str) -> Iterator[str]: ...


@each_api
def test_the_body_is_the_one_that_a_call_then_sends(api):
    observer = Mock()
    with Server("[1]") as server:
        options = {
            "observers": [observer],
            "interceptors": [Redactor(r"\w+@[\w.]+", "[email]")],
            "memory": MessageWindowChatMemory(),
        }
        with TramaiEngine(provider_for(api, server.url), model="m", **options) as engine:
            helper = engine.create(Helper)
            with call_options(conversation_id="c", temperature=0):
                streamed = engine.preview(helper.say, text="Hello")
                assert (server.requests, observer.mock_calls) == ([], [])
                list(helper.say("Hello"))
                shown = engine.preview(helper.count, "ann@example.org")
                helper.count("ann@example.org")
    assert [streamed.body, shown.body] == [each.json for each in server.requests if each.body]
    assert [each.role for each in shown.messages] == ["system", "user", "assistant", "user"]
    assert shown.route.endswith(":m") and shown.estimated_tokens > streamed.estimated_tokens
    assert KEY not in repr(shown) and "ann@" not in repr(shown)


def test_mistakes_are_those_of_a_call():
    engine, other = (TramaiEngine(FakeProvider(), model="m") for _ in range(2))
    helper = engine.create(Helper)
    assert engine.preview(helper.count, "a").body is None
    with pytest.raises(TypeError, match="text"):
        engine.preview(helper.count)
    with pytest.raises(ConfigurationError, match="takes a method"):
        engine.preview(Helper.count, "a")
    with pytest.raises(ConfigurationError, match="another engine"):
        other.preview(helper.count, "a")

"""Recording a service whose models have prefixes, and replaying what the first release recorded of tools."""

import json

import pytest

from tests.support.server import Server
from tests.support.services import Desk
from tramai import TramaiEngine, with_options
from tramai.providers import AnthropicProvider
from tramai.testing import FakeProvider, ReplayProvider

MODELS = ["anthropic:claude-sonnet-5-6", "openai:gpt-6-luna"]


@pytest.mark.parametrize("models", [MODELS, MODELS[::-1]])
async def test_a_vendor_is_asked_only_for_its_own_model_and_without_the_prefix(tmp_path, models):
    with Server("Hello.") as server:
        for source in (AnthropicProvider(base_url=server.url, api_key="unused"), None):
            async with TramaiEngine(
                ReplayProvider(tmp_path / "r.json", record_from=source), model=models
            ) as engine:
                assert await engine.create(Desk).ask("Hi") == "Hello."
    assert [each.json["model"] for each in server.requests] == ["claude-sonnet-5-6"]


def test_only_a_recording_of_the_first_release_replays_with_other_descriptions(tmp_path):
    def find(description: str) -> str: ...

    def say(docstring, **options):
        find.__doc__ = docstring
        with TramaiEngine(ReplayProvider(path, **options)) as engine:
            return with_options(engine.create(Desk), tools=[find]).say("Hi")

    path, newer = tmp_path / "r.json", "Find.\n\nArgs:\n    description: Words.\n\nWarning:\n    Slow."
    say("Find.", record_from=FakeProvider(["Hello."]))
    with pytest.raises(AssertionError, match="no recording"):
        say(newer)
    data = json.loads(path.read_text())
    del data["checks_descriptions"]
    path.write_text(json.dumps(data))
    assert say(newer) == "Hello."

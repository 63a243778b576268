"""Gemini lists all functions in one entry of `tools`."""

import pytest

from tests.support.cloud_replies import gemini
from tests.support.server import Reply, Server
from tests.support.services import Desk
from tramai import TramaiEngine, with_options
from tramai.providers import GoogleProvider


def now() -> str:
    """The time."""


def later() -> str:
    """Another time."""


@pytest.mark.parametrize("spelling", ["functionDeclarations", "function_declarations"])
async def test_a_function_in_extra_body_replaces_ours_of_the_same_name(spelling):
    own = {"name": "later", "description": "Mine."}
    extra = {"google": {"tools": [{"googleSearch": {}}, {spelling: [own]}]}}
    with Server(Reply(gemini("ok"))) as server:
        async with TramaiEngine(GoogleProvider(base_url=server.url), model="m") as engine:
            await with_options(engine.create(Desk), tools=[now, later], extra_body=extra).ask("?")
    functions, search = server.requests[0].json["tools"]
    first, second = functions["functionDeclarations"]
    assert (first["name"], second, search) == ("now", own, {"googleSearch": {}})

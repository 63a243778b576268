"""What a newcomer gets wrong when setting up a flow that lasts."""

from datetime import timedelta
from pathlib import Path
from typing import Protocol

import pytest

from tramai import ConfigurationError, Reject, TramaiEngine, ai_service, operation, tool
from tramai.flow import START, Flow, FlowRunner, RunError, SqliteRunStore
from tramai.testing import FakeProvider, tool_call
from tramai_memory import SqliteChatMemory, SqliteSessionStore

URL = "postgresql://ann:hunter2@127.0.0.1/shop"


@tool(needs_approval=True)
def refund(order: int) -> str:
    """Refund an order."""
    return "Refunded."


@ai_service
class Support(Protocol):
    @operation("{{ ticket }}", tools=[refund])
    async def settle(self, ticket: str) -> str: ...


async def settle(ticket: str, support: Support) -> str:
    return await support.settle(ticket)


@pytest.mark.parametrize("keyword", ["runs", "sessions"])
def test_a_url_in_place_of_a_store_is_refused_without_showing_it(keyword):
    with pytest.raises(ConfigurationError, match=r"Postgres\w+Store\(url\)") as error:
        FlowRunner(**{keyword: URL})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("keyword", ["memory", "cache"])
def test_the_engine_hides_such_a_password_too(keyword):
    with pytest.raises(ConfigurationError, match=r"\.\.\.@127\.0\.0\.1/shop") as error:
        TramaiEngine(FakeProvider([]), **{keyword: URL})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("store", [SqliteRunStore, SqliteSessionStore, SqliteChatMemory])
def test_a_servers_url_does_not_become_a_local_file(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigurationError, match="URL of a server") as error:
        store(URL)
    assert "hunter2" not in str(error.value)
    assert not list(tmp_path.iterdir())


def test_a_file_that_was_once_made_from_a_url_still_opens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SqliteSessionStore(tmp_path / Path(URL)) as store:
        store.save("ann", {"seen": 1}, [])
    with SqliteSessionStore(URL) as store:
        assert store.load("ann") == {"seen": 1}


def test_a_timedelta_is_told_to_be_seconds():
    flow = Flow("expense")
    flow.route(START, to=flow.pause("approve", timeout=timedelta(days=1)))
    with pytest.raises(ConfigurationError, match=r"total_seconds\(\)"):
        flow.check()


async def test_a_wrong_approval_and_a_changed_flow_name_their_fixes():
    old, new = Flow("tickets"), Flow("tickets", version="2")
    for flow in (old, new):
        flow.route(START, to=flow.stage(settle, checkpoint=True))
    async with TramaiEngine(FakeProvider([tool_call("refund", order=1)])) as engine:
        runner = FlowRunner(engine)
        [request] = (await runner.run(old, "Refund order 1.", run_id="r")).requests
        with pytest.raises(RunError, match="True or False"):
            await runner.answer(old, "r", request.id, Reject("Too much."))
        with pytest.raises(RunError, match="--migrate"):
            await runner.resume(new, "r", answers={request.id: True})


@pytest.mark.parametrize(
    ("given", "words"),
    [(3, "not an int"), ("text", "not a str"), (SqliteRunStore, "not the class SqliteRunStore")],
)
async def test_a_wrong_type_is_named_with_its_article(given, words):
    flow = Flow("asks")
    flow.route(START, to=flow.pause("ask"))
    with pytest.raises(ConfigurationError, match=words):
        FlowRunner(runs=given)
    with pytest.raises(ConfigurationError, match=f"takes a Flow, {words}"):
        FlowRunner().as_tool(given, description="Asks.")
    for keyword in ("session", "metadata"):
        with pytest.raises(ConfigurationError, match=f"{keyword} must be a dictionary .* {words}"):
            await FlowRunner().run(flow, 1, **{keyword: given})


async def test_a_request_in_place_of_its_id_is_refused(start):
    flow = Flow("asks")
    flow.route(START, to=flow.pause("ask"))
    paused = await (runner := await start(flow)).run(flow, {"a": 1})
    with pytest.raises(RunError, match=r"request\.id, not a PauseRequest"):
        await runner.answer(flow, paused.run_id, paused.requests[0], True)

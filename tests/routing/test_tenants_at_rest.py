"""Keys are never stored, so what began with them cannot go on without them."""

import logging

import pytest

from tests.routing.test_tenants import ADA, BOB, as_tenant, engine_at, key_of
from tests.support.redis import redis_server  # noqa: F401
from tests.support.server import Server, chat, error
from tests.support.services import Desk
from tests.support.temporal import queue, temporal_address  # noqa: F401
from tramai import (
    ApprovalRequired,
    ConfigurationError,
    DeadlineExceededError,
    ProviderError,
    TramaiEngine,
    call_options,
    resume,
    tool,
    with_options,
)
from tramai.flow import START, Flow, FlowRunner, SqliteRunStore
from tramai.testing import FakeProvider, tool_call

KEYS = {"openai": ADA}


@tool(needs_approval=True)
async def pay() -> str:
    """Pay."""
    return "paid"


def asking():
    flow = Flow("asking")

    @flow.stage
    async def reply(text: str, desk: Desk) -> str:
        return await desk.ask(text)

    wait = flow.pause("wait", input=str, output=str)
    flow.route(START, to=wait)
    flow.route(wait, to=reply)
    return flow


async def test_a_paused_call_is_refused_without_its_keys():
    with Server([chat(calls=[("1", "pay", "{}")]), "Done."]) as server:
        async with engine_at(server) as engine:
            desk = with_options(engine.create(Desk), tools=[pay])
            with call_options(api_keys=KEYS), pytest.raises(ApprovalRequired) as paused:
                await desk.ask("Pay.")
            state, answers = paused.value.state, {"1": True}
            with pytest.raises(ConfigurationError, match="api_keys"):
                resume(desk.ask, state, answers)
            with call_options(api_keys=KEYS):
                assert await resume(desk.ask, state, answers) == "Done."
    assert ADA not in state and {key_of(each) for each in server.requests} == {ADA}


async def test_a_run_is_refused_without_its_keys_and_recover_passes_it_over(tmp_path, caplog):
    caplog.set_level(logging.WARNING, "tramai")
    with Server() as server, SqliteRunStore(tmp_path / "runs.db") as runs:
        async with engine_at(server) as engine:
            runner, flow = FlowRunner(engine, runs=runs, recording="forensic"), asking()
            runner.register(flow)
            with call_options(api_keys=KEYS):
                (request,) = (await runner.run(flow, "Hi", run_id="r")).requests
            with pytest.raises(ConfigurationError, match="api_keys"):
                await runner.resume(flow, "r", answers={request.id: "Go"})
            await runner.answer(flow, "r", request.id, "Go")
            with pytest.raises(ConfigurationError, match="api_keys"):
                await runner.run(flow, "Hi", run_id="r")
            assert await runner.recover() == [] and "api_keys" in caplog.text
            (result,) = await runner.recover(lambda run: {"api_keys": KEYS})
            assert result.output == (await runner.run(flow, "Hi", run_id="r")).output == "ok"
            stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert [key_of(each) for each in server.requests] == [ADA]
    assert ADA.encode() not in stored


async def test_temporal_takes_no_keys(queue):  # noqa: F811
    flow = asking()
    runner = await queue.serve(flow, engine=TramaiEngine(FakeProvider()))
    with call_options(api_keys=KEYS):
        for start in (runner.run(flow, "Hi"), runner.submit(flow, "Hi"), runner.resume(flow, "r")):
            with pytest.raises(ConfigurationError, match="api_keys"):
                await start


async def test_a_run_and_a_resume_need_a_required_namespace():
    async with TramaiEngine(FakeProvider([tool_call("pay")]), require_namespace=True) as engine:
        runner, flow, desk = FlowRunner(engine), asking(), with_options(engine.create(Desk), tools=[pay])
        for start in (runner.run(flow, "Hi"), runner.submit(flow, "Hi"), runner.resume(flow, "r")):
            with pytest.raises(ConfigurationError, match="require_namespace"):
                await start
        with call_options(namespace="ada"), pytest.raises(ApprovalRequired) as paused:
            await desk.ask("Pay.")
        with pytest.raises(ConfigurationError, match="require_namespace"):
            resume(desk.ask, paused.value.state, {paused.value.calls[0].id: True})


async def test_redis_shares_a_keys_hold_and_never_sees_the_key(redis_server):  # noqa: F811
    import redis

    from tramai.redis import RedisSharedState

    with Server(
        lambda request: error(429, headers={"retry-after": 25}) if key_of(request) == ADA else "ok"
    ) as server:
        options = {
            "provider": {"requests_per_minute": 50},
            "shared_state": RedisSharedState(redis_server.url),
        }
        async with engine_at(server, **options) as one, engine_at(server, **options) as other:
            with pytest.raises(ProviderError):
                await as_tenant(one, ADA, provider_retries=0).ask("Hi")
            with pytest.raises(DeadlineExceededError, match="cannot be tried"):
                await as_tenant(other, ADA, deadline=20).ask("Hi")
            assert await as_tenant(other, BOB, deadline=20).ask("Hi") == "ok"
    with redis.Redis.from_url(redis_server.url) as client:
        names = client.keys()
        stored = [names, [client.hgetall(name) for name in names if client.type(name) == b"hash"]]
    assert len(server.requests) == 2 and names and "tenant" not in str(stored)

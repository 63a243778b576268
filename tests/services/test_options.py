import asyncio
from typing import Protocol

import pytest

from tests.support.services import Desk, Recorder, collect
from tramai import (
    ConfigurationError,
    ProviderRegistry,
    TramaiEngine,
    ai_service,
    call_options,
    operation,
    with_options,
)
from tramai.testing import FakeProvider


def model_name(request):
    return request.model


def test_a_setting_comes_from_the_nearest_place():
    @ai_service(temperature=0.1, max_tokens=10)
    class Service(Protocol):
        @operation("Go.", temperature=0.2)
        def run(self) -> str: ...

    with TramaiEngine(
        FakeProvider(lambda r: f"{r.model} {r.temperature} {r.max_tokens}"), model="m"
    ) as engine:
        service = engine.create(Service)
        assert service.run() == "m 0.2 10"
        with call_options(temperature=0.3, model="n"):
            with call_options(max_tokens=None):
                assert service.run() == "n 0.3 None"
            assert with_options(service, temperature=0.4).run() == "n 0.4 10"
        assert service.run() == "m 0.2 10"


async def test_options_are_taken_at_the_call_and_not_when_it_is_awaited():
    desk = TramaiEngine(FakeProvider(model_name), model="outer").create(Desk)
    with call_options(model="inner"):
        later, stream = desk.ask("Hi"), desk.stream("Hi")
    early = desk.ask("Hi")
    with call_options(model="other"):
        assert (await later, await collect(stream), await early) == ("inner", ["inner"], "outer")


async def test_tasks_do_not_see_each_others_options():
    desk = TramaiEngine(FakeProvider(model_name)).create(Desk)

    async def ask(name):
        with call_options(model=name):
            await asyncio.sleep(0)
            return await desk.ask("Hi")

    assert await asyncio.gather(*map(ask, "abc")) == list("abc")


async def test_metadata_and_observers_add_up():
    outer, inner = Recorder(), Recorder()
    desk = TramaiEngine(FakeProvider(["ok"])).create(Desk)
    with call_options(metadata={"a": 1, "b": 1}, namespace="shop", observers=[outer]):
        await with_options(desk, metadata={"b": 2}, observers=[inner]).ask("Hi")
    assert outer.contexts == inner.contexts
    context = outer.contexts[0]
    assert (context.service, context.method, context.namespace) == ("Desk", "ask", "shop")
    assert context.metadata == {"a": 1, "b": 2}


@pytest.mark.parametrize("options", [{"modle": "x"}, {"timeout": "5"}, {"namespace": 7}, {"allowance": 100}])
def test_a_wrong_option_is_refused(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))), call_options(**options):
        pass


async def test_a_registry_resolves_aliases_prefixes_and_extra_fields():
    one, two = FakeProvider(model_name), FakeProvider(model_name)
    registry = ProviderRegistry(
        {"one": one, "two": two}, {"smart": ["fast", "one:b"], "fast": "two:llama3.2:3b"}
    )
    desk = TramaiEngine(registry, model="smart").create(Desk)
    with call_options(extra_body={"one": {"seed": 1}}):
        assert (await desk.reported("Hi")).report.route == "two:llama3.2:3b"
        assert await with_options(desk, provider="one").ask("Hi") == "smart"
    assert (two.requests[0].extra_body, one.requests[0].extra_body) == (None, {"seed": 1})


async def test_a_single_provider_gets_every_model_name_as_written():
    desk = TramaiEngine(FakeProvider(model_name), model="anthropic:claude-sonnet-5-6").create(Desk)
    assert await with_options(desk, provider="spare").ask("Hi") == "anthropic:claude-sonnet-5-6"


def test_call_options_is_no_decorator_that_would_drop_a_namespace():
    async def handler(): ...

    with pytest.raises(TypeError, match="not callable"):
        call_options(namespace="acme")(handler)

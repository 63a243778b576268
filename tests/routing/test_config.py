"""Settings as data: `from_config`, `defaults=` and `operations=`."""

import traceback
from typing import Protocol

import pytest

from tests.support.server import Server, error
from tests.support.services import Desk
from tramai import (
    CircuitBreaker,
    ConfigurationError,
    Embedding,
    ProviderRegistry,
    Result,
    RetryPolicy,
    TokenBudget,
    TramaiEngine,
    ai_service,
    operation,
    with_options,
)
from tramai.testing import FakeProvider

KEY = "sk-pasted-0123456789abcdef"


@ai_service(temperature=0.2)
class Billing(Protocol):
    @operation("Extract.", max_tokens=30)
    def extract(self) -> Result[str]: ...

    @operation("Check.", temperature=0.3)
    def check(self) -> str: ...


@pytest.fixture
def load(tmp_path):
    def load(text, **arguments):
        path = tmp_path / "tramai.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return TramaiEngine.from_config(path, **arguments)

    return load


def test_a_whole_file(load, monkeypatch):
    monkeypatch.setenv("EU_KEY", KEY)
    with Server(error(503)) as eu, Server(error(503)) as us, Server() as last:
        text = f"""
            [providers.eu]
            kind = "openai"
            base_url = "{eu.url}"
            api_key_env = "EU_KEY"
            requests_per_minute = 500
            tokens_per_minute = false
            headers = {{ X-Team = "billing" }}
            [providers.us]
            kind = "vllm"
            base_url = "{us.url}"
            [providers.anthropic]
            base_url = "{last.url}"
            [models]
            smart = [{{ pool = {{ "eu:gpt" = 2, "us:gpt" = 1 }} }}, "anthropic:claude"]
            [defaults]
            model = "smart"
            deadline = false
            cacheable = false
            [operations."Billing.extract"]
            provider_retries = 0
            [retry]
            initial_delay = 1
            [circuit_breaker]
            fail_fast = false
            [token_budget]
            hard_per_attempt = 9000
            soft_per_operation = false
            [prices]
            "anthropic:claude" = {{ input = 1, output = 2 }}
        """
        with load(text) as engine:
            report, runtime = engine.create(Billing).extract().report, engine._runtime
            with pytest.raises(ConfigurationError, match="no provider 'openai'"):
                with_options(engine.create(Billing), model="openai:gpt").check()
    assert (report.route, report.attempts, report.cost) == ("anthropic:claude", 3, 20 / 1e6)
    assert (eu.requests[0].headers["authorization"], eu.requests[0].headers["x-team"]) == (
        f"Bearer {KEY}",
        "billing",
    )
    assert (runtime.retry, runtime.breaker, runtime.budget) == (
        RetryPolicy(initial_delay=1),
        CircuitBreaker(fail_fast=False),
        TokenBudget(hard_per_attempt=9000),
    )


def test_arguments_win_over_the_file(load, monkeypatch):
    text = 'circuit_breaker = false\n[retry]\njitter_ratio = 1\n[defaults]\nmodel = "vllm:a"\nmax_tokens = 7'
    with Server() as server:
        monkeypatch.setenv("VLLM_BASE_URL", server.url)
        with load(text, model="vllm:b", retry=RetryPolicy(), defaults={"temperature": 1}) as engine:
            engine.create(Desk).say("Hi")
            assert (engine._runtime.retry, engine._runtime.breaker) == (RetryPolicy(), None)
    assert server.requests[0].json.items() >= {"model": "b", "max_tokens": 7, "temperature": 1}.items()


def test_a_provider_may_have_no_key_of_its_own(load):
    with Server() as server:
        text = f'[providers.groq]\napi_key = false\nbase_url = "{server.url}"'
        with load(text, model="groq:m") as engine:
            with pytest.raises(ConfigurationError, match="api_keys"):
                engine.create(Desk).say("Hi")
            assert with_options(engine.create(Desk), api_keys={"groq": KEY}).say("Hi") == "ok"


def test_a_setting_comes_from_options_operations_code_and_defaults_in_that_order():
    provider = FakeProvider(lambda _: "ok")
    defaults = {"model": "m", "temperature": 0.1, "max_tokens": 10}
    with TramaiEngine(
        provider, defaults=defaults, operations={"Billing.extract": {"max_tokens": 40}}
    ) as engine:
        billing = engine.create(Billing)
        engine.create(Desk).say("Hi")
        billing.check()
        billing.extract()
        with_options(billing, max_tokens=50).extract()
    sent = [(each.model, each.temperature, each.max_tokens) for each in provider.requests]
    assert sent == [("m", 0.1, 10), ("m", 0.3, 10), ("m", 0.2, 40), ("m", 0.2, 50)]


def test_a_default_of_cacheable_reaches_what_can_be_cached():
    with TramaiEngine(FakeProvider(["a", "b"]), defaults={"cacheable": True}) as engine:
        desk = engine.create(Desk)
        assert [desk.say("Hi"), desk.say("Hi"), "".join(desk.pieces("Hi"))] == ["a", "a", "b"]


def test_a_misspelt_method_is_a_mistake_when_its_service_is_created():
    with TramaiEngine(FakeProvider([]), operations={"Billing.extrct": {"timeout": 1}}) as engine:
        engine.create(Desk)
        with pytest.raises(ConfigurationError, match=r"Billing\.extrct.*Did you mean 'extract'"):
            engine.create(Billing)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"defaults": {"timout": 1}}, "defaults: There is no setting 'timout'"),
        ({"defaults": [1]}, "defaults must be a dictionary"),
        ({"operations": {"Billing": {}}}, "Service.method"),
        ({"operations": {"A.b": {"timeout": -1}}}, r"operations\['A.b'\]: timeout"),
        ({"require_namespace": "yes"}, "require_namespace"),
    ],
)
def test_the_engine_checks_its_tables(arguments, problem):
    with pytest.raises(ConfigurationError, match=problem):
        TramaiEngine(**arguments)


MISTAKES = f"""
timeout = 5                                      # timeout
[provider.x]                                     # provider
[providers.openai]
api_key = "{KEY}"                                # providers.openai.api_key
max_concurrency = "{KEY}"                        # providers.openai.max_concurrency
api = "{KEY}"                                    # providers.openai.api
client = "{KEY}"                                 # providers.openai.client
headers = {{ Authorization = "Bearer {KEY}" }}   # providers.openai.headers
[providers.eu]                                   # providers.eu.kind
api_key_env = "{KEY}"                            # providers.eu.api_key_env
[providers.us]
kind = "{KEY}"                                   # providers.us.kind
[providers.groq]
base_url = "{KEY}"                               # providers.groq.base_url
[models]
a = "nowhere:m"                                  # models.a
b = {{ pool = {{ "eu:m" = 0 }} }}                # models.b
c = 5                                            # models.c
d = "d"                                          # models.d
[defaults]
model = "a"
escalate_to = "smrt"                             # defaults.escalate_to
timout = 5                                       # defaults.timout
max_repairs = false                              # defaults.max_repairs
[operations.Billing.extract]                     # operations.Billing
[operations."Billing.check"]
hedge_after = "2s"                               # operations."Billing.check".hedge_after
[retry]
initial_delay = -1                               # retry.initial_delay
fallback_on = "print"                            # retry.fallback_on
[circuit_breaker]
fail_fast = "no"                                 # circuit_breaker.fail_fast
[prices."gpt-4.1"]                               # prices."gpt-4.1".output
input = 1
"""


def test_one_error_names_the_place_of_every_mistake_and_quotes_no_key(load):
    with pytest.raises(ConfigurationError) as caught:
        load(MISTAKES)
    places = [line.removeprefix("  - ").partition(": ")[0] for line in str(caught.value).splitlines()[1:]]
    assert sorted(places) == sorted(line.split("# ")[1] for line in MISTAKES.splitlines() if "# " in line)
    assert KEY not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (f"[providers.openai]\napi_key = {KEY}", "not valid TOML.*line 2"),
        ("[defaults]".encode("utf-16"), "Save it as UTF-8"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * 2_000_000, "limit of 1 MiB"),
        ("[retry]\ninitial_delay =\u00a01", "line 2.*no-break space"),
        ("providers = 1", "providers: It must be a table"),
        ('[providers]\nopenai = "x"', "providers.openai: It must be a table"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_read_says_why(load, content, problem):
    with pytest.raises(ConfigurationError, match=problem) as caught:
        load(content)
    assert "tramai.toml" in str(caught.value) and KEY not in str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match=r"none\.toml cannot be read"):
        TramaiEngine.from_config(tmp_path / "none.toml")


def test_a_file_from_windows_and_an_empty_one_are_read(load):
    assert load("\ufeff[retry]\r\ninitial_delay = 2\r\n")._runtime.retry.initial_delay == 2
    assert load("")._runtime.retry == RetryPolicy()


A, B = {"a": {"seed": 1}}, {"b": {"seed": 2}}


@pytest.mark.parametrize(
    ("default", "service", "declared", "named", "sent"),
    [
        (A, B, B, B, A["a"]),
        (B, B, A, B, A["a"]),
        (A, B, B, {"a": {"seed": 3}}, {"seed": 3}),
        (A, None, B, B, None),
        (A, A, {}, B, None),
        (A, A, A, None, None),
    ],
)
def test_extra_body_merges_by_provider_across_the_engines_levels(default, service, declared, named, sent):
    @ai_service(extra_body=service)
    class Asking(Protocol):
        @operation("Go", extra_body=declared)
        def ask(self) -> str: ...

    provider = FakeProvider(["Yes."])
    tables = {"defaults": {"extra_body": default}, "operations": {"Asking.ask": {"extra_body": named}}}
    registry = ProviderRegistry({"a": provider, "b": FakeProvider()})
    TramaiEngine(registry, model="a:m", **tables).create(Asking).ask()
    assert provider.requests[0].extra_body == sent


def test_default_tools_do_not_reach_an_embedding():
    @ai_service
    class Index(Protocol):
        @operation(cacheable=True)
        def embed(self, text: str) -> Embedding: ...

    def today() -> str: ...

    engine = TramaiEngine(FakeProvider([[1.0, 0.0]]), defaults={"tools": [today]})
    assert engine.create(Index).embed("Hello") == [1.0, 0.0]

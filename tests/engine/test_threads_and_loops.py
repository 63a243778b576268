import asyncio
import contextvars
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import HANG, Server
from tests.support.services import Desk
from tramai import ConfigurationError, TramaiEngine
from tramai.providers import OpenAIProvider
from tramai.testing import FakeProvider


@pytest.fixture
def echo():
    with Server(lambda request: request.json["messages"][-1]["content"]) as server:
        yield server


@pytest.fixture
def desk(echo):
    with TramaiEngine(OpenAIProvider(base_url=echo.url), model="m") as engine:
        yield engine.create(Desk)


def script(server, body):
    """What a program prints, with all warnings on. It never closes its engine."""
    source = textwrap.dedent(f"""
        import asyncio, gc, os, signal, sys, threading, warnings
        from tests.support.services import Desk
        from tramai import TramaiEngine
        from tramai.providers import OpenAIProvider
        desk = TramaiEngine(OpenAIProvider(base_url={server.url!r}), model="m").create(Desk)
    """) + textwrap.dedent(body)
    done = subprocess.run([sys.executable, "-W", "default", "-c", source], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_32_threads_each_get_their_own_answers(desk):
    def ask(n):
        way = (desk.say, lambda text: "".join(desk.pieces(text)), lambda text: asyncio.run(desk.ask(text)))
        return way[n % 3](str(n))

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(ask, range(300))) == [str(n) for n in range(300)]


async def test_a_blocking_call_works_inside_a_running_loop(desk):
    assert (desk.say("one"), await desk.ask("two")) == ("one", "two")


def test_each_loop_gets_a_pool_that_closes_with_it(desk, echo):
    assert [asyncio.run(desk.ask(text)) for text in "abc"] == list("abc")
    echo.wait_until(lambda: echo.connections == 0)


def test_closing_frees_connections_and_refuses_further_calls(echo):
    with TramaiEngine(OpenAIProvider(base_url=echo.url), model="m") as engine:
        desk = engine.create(Desk)
        assert (desk.say("a"), desk.say("b"), echo.accepted) == ("a", "b", 1)
    echo.wait_until(lambda: echo.connections == 0)
    with pytest.raises(ConfigurationError, match="closed"):
        desk.say("c")


def test_closing_ends_a_blocking_call_in_another_thread():
    with Server([HANG]) as server, ThreadPoolExecutor(1) as pool:
        with TramaiEngine(OpenAIProvider(base_url=server.url), model="m") as engine:
            waiting = pool.submit(engine.create(Desk).say, "Hi")
            server.wait_until(lambda: server.requests)
        assert "closed" in str(waiting.exception(10))


def test_a_blocking_call_sees_the_callers_context_variables():
    user = contextvars.ContextVar("user")
    user.set("Ana")
    with TramaiEngine(FakeProvider(lambda _: user.get())) as engine:
        assert engine.create(Desk).say("Who?") == "Ana"


def test_a_blocking_call_on_the_engines_own_loop_is_refused():
    with TramaiEngine(FakeProvider(lambda _: desk.say("again"))) as engine:
        desk = engine.create(Desk)
        with pytest.raises(ConfigurationError, match="own loop"):
            desk.say("Hi")


def test_a_script_is_silent_even_if_it_closes_nothing(echo):
    body = """
        assert desk.say("a") == asyncio.run(desk.ask("a")) == asyncio.run(desk.ask("a"))
        left_open = desk.pieces("b")
        next(left_open)
        other = TramaiEngine(OpenAIProvider(base_url=%r), model="m").create(Desk)
        other.say("c")
        del other
        gc.collect()
    """
    assert script(echo, body % echo.url) == ""


def test_a_forked_child_and_its_parent_both_go_on(echo):
    body = """
        warnings.filterwarnings("ignore", ".*fork.*multi-threaded|.*multi-threaded.*fork")
        desk.say("before")
        if (child := os.fork()) == 0:
            gc.collect()
            print(desk.say("child"), asyncio.run(desk.ask("async")), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        print(desk.say("parent"))
    """
    assert script(echo, body) == "child async\nparent\n"
    assert echo.accepted == 3  # the parent's connection survived


def test_ctrl_c_cancels_a_blocking_call():
    body = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Interrupt:
            def on_call_started(self, context): return self
            def on_provider_request(self, request): os.kill(os.getpid(), signal.SIGINT)
            def on_call_completed(self, report): print(type(report.error).__name__)
        from tramai import with_options
        try:
            with_options(desk, observers=[Interrupt()]).say("Hi")
        except KeyboardInterrupt:
            print("interrupted")
    """
    with Server(HANG) as server:
        assert script(server, body) == "CancelledError\ninterrupted\n"


def test_importing_loads_no_vendor_sdk_and_no_extra():
    heavy = {
        "openai",
        "anthropic",
        "redis",
        "mcp",
        "xllamacpp",
        "genai_prices",
        "temporalio",
        "opentelemetry",
    }
    source = "import sys, tramai, tramai.providers, tramai.testing, tramai_memory; print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", source], text=True).split())


def test_a_dropped_engine_may_be_collected_while_another_starts_its_thread(echo):
    body = """
        from tramai.testing import FakeProvider
        gc.disable()
        cycle = [TramaiEngine(FakeProvider(["ok"])).create(Desk)]
        cycle[0].say("Hi")
        cycle.append(cycle)
        del cycle
        bootstrap = threading.Thread._bootstrap_inner
        threading.Thread._bootstrap_inner = lambda thread: (gc.collect(), bootstrap(thread))
        signal.alarm(30)
        print(desk.say("alive"))
    """
    assert script(echo, body) == "alive\n"

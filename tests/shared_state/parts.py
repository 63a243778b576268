"""A provider that waits to be told, and ways to disturb Redis."""

import asyncio
import contextlib
import os
import signal
import time

from tests.support.services import Desk
from tramai import ModelResponse, TramaiEngine, Usage, with_options


class Model:
    """Each request uses 15 tokens. It waits for `gate`, and raises `error` if there is one."""

    def __init__(self, *, gated=False, error=None, **limits):
        self.requests, self.gate, self.error = [], asyncio.Event(), error
        vars(self).update(limits)
        if not gated:
            self.gate.set()

    async def complete(self, request):
        self.requests.append(request)
        await self.gate.wait()
        if self.error:
            raise self.error
        return ModelResponse("ok", usage=Usage(10, 5))

    async def stream(self, request):
        yield await self.complete(request)


@contextlib.asynccontextmanager
async def desk_of(model, allowance=None, **settings):
    async with TramaiEngine(model, model="m", **settings) as engine:
        yield with_options(engine.create(Desk), allowance=allowance, max_tokens=50, provider_retries=0)


async def until(condition):
    end = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < end, "the condition never held"
        await asyncio.sleep(0.01)


@contextlib.contextmanager
def frozen(server):
    """Redis keeps its connections and answers nothing."""
    pid = server.ask("INFO", "server")["process_id"]
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def keys(server, pattern):
    return server.ask("KEYS", pattern)

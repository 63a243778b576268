"""Deployments on a loopback port, in a process of their own, whose behaviour a scenario sets as it goes."""

import asyncio
import math
import random
import socket
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

_REPLY = {
    "id": "c",
    "object": "chat.completion",
    "created": 0,
    "model": "m",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "Paris"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12},
}


@dataclass
class Deployment:
    latency: float = 0.0
    tail: float = 0.0  # the share of replies that take twenty times as long
    per_second: int | None = None
    dead: bool = False
    arrivals: list[float] = field(default_factory=list)
    admitted: list[float] = field(default_factory=list)  # the arrivals that got no 429
    _second: int = 0
    _used: int = 0
    _random: random.Random = field(default_factory=lambda: random.Random(0))

    async def answer(self, request):
        now, headers = time.time(), {}
        self.arrivals.append(now)
        if self.per_second is not None:
            self._used = self._used + 1 if self._second == int(now) else 1
            self._second, reset = int(now), math.ceil((1 - now % 1) * 1000)
            left = max(self.per_second - self._used, 0)
            headers = {
                "x-ratelimit-remaining-requests": str(left),
                "x-ratelimit-reset-requests": f"{reset}ms",
            }
            if self._used > self.per_second:
                headers |= {"retry-after-ms": str(reset), "retry-after": "1"}
                return web.json_response({"error": {"message": "Rate limit."}}, status=429, headers=headers)
        self.admitted.append(now)
        if not self.dead:
            await asyncio.sleep(self.latency * (20 if self._random.random() < self.tail else 1))
        if self.dead and request.transport is not None:  # also for a request that it had begun
            request.transport.abort()
        return web.json_response(_REPLY, headers=headers)


def serve():
    deployments = {}

    async def complete(request):
        await request.read()
        return await deployments[request.match_info["name"]].answer(request)

    async def control(request):
        deployment = deployments.setdefault(request.match_info["name"], Deployment())
        vars(deployment).update(await request.json())
        return web.json_response({"arrivals": deployment.arrivals, "admitted": deployment.admitted})

    app = web.Application()
    app.add_routes([web.post("/{name}/v1/chat/completions", complete), web.post("/{name}", control)])
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=0.1)


class Control:
    """The scenario's side."""

    def __init__(self, url, session):
        self._url, self._session, self._count = url, session, 0

    async def deploy(self, count, **behaviour):
        """The base URLs of `count` new deployments."""
        self._count += count
        urls = [f"{self._url}/d{self._count - n}/v1" for n in range(count)]
        for url in urls:
            await self.set(url, **behaviour)
        return urls

    async def set(self, url, **behaviour):
        """Change a deployment, and give what it has seen."""
        async with self._session.post(url.removesuffix("/v1"), json=behaviour) as response:
            return await response.json()


@asynccontextmanager
async def running():
    process = await asyncio.create_subprocess_exec(sys.executable, __file__, stdout=asyncio.subprocess.PIPE)
    try:
        port = int(await process.stdout.readline())
        async with aiohttp.ClientSession() as session:
            yield Control(f"http://127.0.0.1:{port}", session)
    finally:
        process.terminate()
        await process.wait()


if __name__ == "__main__":
    serve()

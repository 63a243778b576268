"""httpx over aiohttp, with the pool that tramai has. Blocking calls use httpx's own transport."""

from functools import cached_property

import httpx
from httpx_aiohttp import HttpxAiohttpClient

from benchmarks.calls.clients.by_hand import HEADERS, ByHand, body, content, piece


class Client(ByHand):
    def __init__(self, url):
        self._url = f"{url}/chat/completions"
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=15)
        self._client = HttpxAiohttpClient(headers=HEADERS, limits=limits, timeout=120)

    @cached_property
    def _blocking(self):
        return httpx.Client(headers=HEADERS, timeout=120)

    async def post(self, request):
        return (await self._client.post(self._url, json=request)).raise_for_status().json()

    async def stream(self, prompt):
        async with self._client.stream("POST", self._url, json=body(prompt, stream=True)) as response:
            return "".join([piece(line) async for line in response.raise_for_status().aiter_lines()])

    def blocking(self, prompt):
        return content(self._blocking.post(self._url, json=body(prompt)).raise_for_status().json())

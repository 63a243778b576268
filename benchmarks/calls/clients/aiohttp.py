"""aiohttp alone: the least that a call can cost."""

from functools import cached_property

import aiohttp

from benchmarks.calls.clients.by_hand import HEADERS, ByHand, body, piece


class Client(ByHand):
    def __init__(self, url):
        self._url = f"{url}/chat/completions"

    @cached_property
    def _session(self):
        return aiohttp.ClientSession(headers=HEADERS, connector=aiohttp.TCPConnector(limit=0))

    async def post(self, request):
        async with self._session.post(self._url, json=request, raise_for_status=True) as response:
            return await response.json()

    async def stream(self, prompt):
        request = body(prompt, stream=True)
        async with self._session.post(self._url, json=request, raise_for_status=True) as response:
            return "".join([piece(line.decode()) async for line in response.content])

"""BAML, through the client that is generated from baml_src/ before a run, with its log off."""

import os

from baml_client.async_client import b
from baml_client.sync_client import b as blocking_b

from benchmarks.calls.workload import KEY, MODEL, SYSTEM


class Client:
    def __init__(self, url):
        os.environ.update(BENCHMARK_URL=url, BENCHMARK_KEY=KEY, BENCHMARK_MODEL=MODEL)

    async def text(self, prompt):
        return await b.Write(SYSTEM, prompt)

    async def structured(self, prompt):
        return await b.Extract(SYSTEM, prompt)

    async def stream(self, prompt):
        return await _last(b.stream.Write(SYSTEM, prompt))

    async def partial(self, prompt):
        return await _last(b.stream.Extract(SYSTEM, prompt))

    def blocking(self, prompt):
        return blocking_b.Write(SYSTEM, prompt)


async def _last(stream):
    async for _ in stream:
        pass
    return await stream.get_final_response()

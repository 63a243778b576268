"""The official SDK."""

from functools import cached_property

from openai import AsyncOpenAI, OpenAI

from benchmarks.calls.models import Invoice
from benchmarks.calls.workload import KEY, MODEL, messages


class Client:
    def __init__(self, url):
        self._url = url
        self._chat = AsyncOpenAI(api_key=KEY, base_url=url).chat.completions

    @cached_property
    def _blocking(self):
        return OpenAI(api_key=KEY, base_url=self._url).chat.completions

    async def text(self, prompt):
        return (await self._chat.create(model=MODEL, messages=messages(prompt))).choices[0].message.content

    async def structured(self, prompt):
        reply = await self._chat.parse(model=MODEL, messages=messages(prompt), response_format=Invoice)
        return reply.choices[0].message.parsed

    async def stream(self, prompt):
        chunks = await self._chat.create(model=MODEL, messages=messages(prompt), stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks if chunk.choices])

    async def partial(self, prompt):
        async with self._chat.stream(
            model=MODEL, messages=messages(prompt), response_format=Invoice
        ) as events:
            async for _ in events:
                pass
            return (await events.get_final_completion()).choices[0].message.parsed

    def blocking(self, prompt):
        return self._blocking.create(model=MODEL, messages=messages(prompt)).choices[0].message.content

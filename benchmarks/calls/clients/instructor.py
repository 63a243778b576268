"""instructor over the official SDK, in the server's JSON schema mode. It has no stream of plain text."""

from functools import cached_property

import instructor
from openai import AsyncOpenAI, OpenAI

from benchmarks.calls.models import Invoice
from benchmarks.calls.workload import KEY, MODEL, messages

_OPTIONS = {"mode": instructor.Mode.JSON_SCHEMA, "model": MODEL}


class Client:
    def __init__(self, url):
        self._url = url
        self._client = instructor.from_openai(AsyncOpenAI(api_key=KEY, base_url=url), **_OPTIONS)

    @cached_property
    def _blocking(self):
        return instructor.from_openai(OpenAI(api_key=KEY, base_url=self._url), **_OPTIONS)

    async def text(self, prompt):
        reply = await self._client.create(messages=messages(prompt), response_model=None)
        return reply.choices[0].message.content

    async def structured(self, prompt):
        return await self._client.create(messages=messages(prompt), response_model=Invoice)

    async def partial(self, prompt):
        async for snapshot in self._client.create_partial(messages=messages(prompt), response_model=Invoice):
            value = snapshot
        return value

    def blocking(self, prompt):
        return (
            self._blocking.create(messages=messages(prompt), response_model=None).choices[0].message.content
        )

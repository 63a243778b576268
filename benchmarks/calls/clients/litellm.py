"""LiteLLM's SDK, which keeps its own clients. It has no partial values."""

import logging

import litellm

from benchmarks.calls.models import Invoice
from benchmarks.calls.workload import KEY, MODEL, messages

litellm.telemetry = False
logging.getLogger("LiteLLM").setLevel(logging.ERROR)  # It warns of each wait for its pool.


class Client:
    def __init__(self, url):
        self._options = {"model": f"openai/{MODEL}", "api_key": KEY, "api_base": url}

    async def text(self, prompt, **more):
        reply = await litellm.acompletion(messages=messages(prompt), **self._options, **more)
        return reply.choices[0].message.content

    async def structured(self, prompt):
        return Invoice.model_validate_json(await self.text(prompt, response_format=Invoice))

    async def stream(self, prompt):
        chunks = await litellm.acompletion(messages=messages(prompt), stream=True, **self._options)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks if chunk.choices])

    def blocking(self, prompt):
        return litellm.completion(messages=messages(prompt), **self._options).choices[0].message.content

"""pydantic-ai over Chat Completions, in JSON schema mode. Streams keep their default debounce."""

from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.calls.models import Invoice
from benchmarks.calls.workload import KEY, MODEL, SYSTEM


class Client:
    def __init__(self, url):
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(api_key=KEY, base_url=url))
        self._writer = Agent(model, instructions=SYSTEM)
        self._extractor = Agent(model, instructions=SYSTEM, output_type=NativeOutput(Invoice))

    async def text(self, prompt):
        return (await self._writer.run(prompt)).output

    async def structured(self, prompt):
        return (await self._extractor.run(prompt)).output

    async def stream(self, prompt):
        async with self._writer.run_stream(prompt) as run:
            return "".join([piece async for piece in run.stream_text(delta=True)])

    async def partial(self, prompt):
        async with self._extractor.run_stream(prompt) as run:
            async for snapshot in run.stream_output():
                value = snapshot
            return value

    def blocking(self, prompt):
        return self._writer.run_sync(prompt).output

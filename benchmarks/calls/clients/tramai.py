"""tramai, with retries, a circuit breaker and a token budget on."""

from collections.abc import AsyncIterator
from typing import Protocol

import tramai
from benchmarks.calls.models import Invoice
from benchmarks.calls.workload import KEY, MODEL, SYSTEM
from tramai import CircuitBreaker, Partial, RetryPolicy, TokenBudget, TramaiEngine, ai_service, operation
from tramai.providers import OpenAIProvider


@ai_service(system=SYSTEM, model=MODEL)
class Billing(Protocol):
    @operation("{{ prompt }}")
    async def text(self, prompt: str) -> str: ...

    @operation("{{ prompt }}")
    async def structured(self, prompt: str) -> Invoice: ...

    @operation("{{ prompt }}")
    def stream(self, prompt: str) -> AsyncIterator[str]: ...

    @operation("{{ prompt }}")
    def partial(self, prompt: str) -> AsyncIterator[Partial[Invoice]]: ...

    @operation("{{ prompt }}")
    def blocking(self, prompt: str) -> str: ...


class Client:
    def __init__(self, url):
        self._engine = TramaiEngine(
            OpenAIProvider(api_key=KEY, base_url=url),
            retry=RetryPolicy(),
            circuit_breaker=CircuitBreaker(),
            token_budget=TokenBudget(
                hard_per_attempt=50_000, hard_per_operation=100_000, soft_per_operation=80_000
            ),
        )
        self._billing = billing = self._engine.create(Billing)
        self.text, self.structured, self.blocking = billing.text, billing.structured, billing.blocking

    async def stream(self, prompt):
        return "".join([piece async for piece in self._billing.stream(prompt)])

    async def partial(self, prompt):
        async for snapshot in self._billing.partial(prompt):
            value = snapshot.value
        return value

    def batch(self, prompts):
        return tramai.batch(self.text, prompts, progress=False)

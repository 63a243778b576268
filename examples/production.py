"""One service with retry, fallback, breaker, cache, budget, redaction, metrics and a stream."""

from collections.abc import Iterator
from typing import Literal, Protocol

from tramai import CircuitBreaker, Redactor, RetryPolicy, TokenBudget, TramaiEngine, ai_service, operation
from tramai.otel import OpenTelemetryObserver


@ai_service(system="You are a support agent.", model=["anthropic:claude-sonnet-5-6", "openai:gpt-6-luna"])
class Support(Protocol):
    @operation("Classify the ticket.", cacheable=True, cache_ttl=3600)
    def classify(self, ticket: str) -> Literal["billing", "bug", "other"]: ...

    @operation("Write a short reply.", deadline=30)
    def reply(self, ticket: str) -> Iterator[str]: ...


with TramaiEngine(
    retry=RetryPolicy(initial_delay=0.1),
    circuit_breaker=CircuitBreaker(failure_threshold=3, open_duration=30),
    token_budget=TokenBudget(hard_per_operation=8000),
    interceptors=[Redactor(r"[\w.+-]+@[\w-]+(\.[\w-]+)+", "[email]")],
    observers=[OpenTelemetryObserver()],
) as engine:
    support = engine.create(Support)
    ticket = "I was charged twice. Write to me at pat@example.com."
    print(support.classify(ticket))
    for piece in support.reply(ticket):
        print(piece, end="", flush=True)

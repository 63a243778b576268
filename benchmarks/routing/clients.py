"""Each gives a function that makes one call over some deployments. Both keep their defaults."""

import logging
import os
from contextlib import asynccontextmanager
from typing import Protocol

from benchmarks.calls.run import QUIET
from tramai import Pool, ProviderRegistry, TramaiEngine, ai_service, operation
from tramai.providers import OpenAIProvider

_KEY, _MODEL, _QUESTION, _RETRIES = "benchmark", "gpt-4.1-mini", "Capital of France?", 3


@ai_service(provider_retries=_RETRIES)
class Desk(Protocol):
    @operation(_QUESTION)
    async def ask(self) -> str: ...


@asynccontextmanager
async def ours(urls, hedge_after=None):
    providers = {f"d{n}": OpenAIProvider(base_url=url, api_key=_KEY) for n, url in enumerate(urls)}
    routes = [f"{name}:{_MODEL}" for name in providers]
    defaults = {"model": Pool(routes) if len(routes) > 1 else routes, "hedge_after": hedge_after}
    async with TramaiEngine(ProviderRegistry(providers), defaults=defaults) as engine:
        yield engine.create(Desk).ask


@asynccontextmanager
async def theirs(urls, hedge_after=None, *, strategy):
    """The Router does not hedge. The nearest that it has is a short timeout, and then a retry."""
    os.environ.update(QUIET)  # or the import fetches price lists
    import litellm

    litellm.telemetry, litellm.suppress_debug_info = False, True
    for name in ("LiteLLM", "LiteLLM Router"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    models = [
        {"model_name": "m", "litellm_params": {"model": f"openai/{_MODEL}", "api_key": _KEY, "api_base": url}}
        for url in urls
    ]
    router = litellm.Router(models, routing_strategy=strategy, num_retries=_RETRIES, timeout=hedge_after)

    async def ask():
        reply = await router.acompletion("m", [{"role": "user", "content": _QUESTION}])
        return reply.choices[0].message.content

    try:
        yield ask
    finally:
        router.reset()

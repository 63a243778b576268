"""One process of a fleet. Each line of input is a job, and each line of output the outcomes of its calls."""

import asyncio
import json
import sys

from tests.support.services import Desk, Recorder
from tramai import CircuitBreaker, TramaiEngine, with_options
from tramai.providers import OpenAIProvider
from tramai.redis import RedisAllowance, RedisResponseCache, RedisSharedState, scripts


async def work(redis, prefix, server, calls=1, tokens=None, rate=None, open_duration=30, **options):
    state, cache = RedisSharedState(redis, prefix=prefix), RedisResponseCache(redis, prefix=prefix)
    provider = OpenAIProvider(base_url=server, api_key="test-key", requests_per_minute=rate)
    breaker, seen = CircuitBreaker(failure_threshold=2, open_duration=open_duration), Recorder()
    allowance = tokens and RedisAllowance(redis, "fleet", tokens=tokens, prefix=prefix)
    async with TramaiEngine(
        provider, model="m", shared_state=state, cache=cache, circuit_breaker=breaker, observers=[seen]
    ) as engine:
        options = {"allowance": allowance, "max_tokens": 5, "provider_retries": 0} | options
        desk = with_options(engine.create(Desk), **options)
        results = await asyncio.gather(*(desk.ask("word " * 8) for _ in range(calls)), return_exceptions=True)
    shared = not seen.named("shared_state.failed")
    return [(each if shared else "alone") if each == "ok" else type(each).__name__ for each in results]


if __name__ == "__main__":
    scripts.LEASE = 1.0
    for line in sys.stdin:
        print(json.dumps(asyncio.run(work(**json.loads(line)))), flush=True)

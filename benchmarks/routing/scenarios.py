"""Each scenario takes a client and the server's control, and gives its figures by name."""

import asyncio
import math
import statistics
import time

LATENCY = 0.05  # seconds; far above a client's own time for a call
CALLERS = 16
RECOVERY = 30  # seconds
_WINDOW = 60  # calls over which a member's share is judged to be back


async def load(ask, callers, *, seconds=math.inf, calls=math.inf):
    """The duration of each call that succeeded, and how many failed."""
    durations, failed, begun, until = [], 0, 0, time.monotonic() + seconds

    async def caller():
        nonlocal failed, begun
        while (started := time.monotonic()) < until and begun < calls:
            begun += 1
            try:
                answer = await ask()
            except Exception:
                failed += 1
                await asyncio.sleep(LATENCY)  # or a client that fails at once would hold the loop
            else:
                assert answer == "Paris"
                durations.append(time.monotonic() - started)

    await asyncio.gather(*(caller() for _ in range(callers)))
    return durations, failed


async def rate_limits(client, server, seconds=10):
    served = []
    for count in (1, 3):
        urls = await server.deploy(count, latency=LATENCY, per_second=15)
        async with client(urls) as ask:
            await ask()
            start = int(time.time()) + 1  # whole windows of the limit
            await asyncio.sleep(start - time.time())
            await load(ask, CALLERS, seconds=seconds)
        seen = [await server.set(url) for url in urls]
        served.append(sum(start <= at < start + seconds for each in seen for at in each["admitted"]))
    return {"carried": served[1] / served[0]}


async def slow_member(client, server, callers, seconds=15):
    urls = await server.deploy(3, latency=LATENCY)

    async def arrivals(since):
        """Each request's time, and whether it went to the first member."""
        seen = [(url == urls[0], (await server.set(url))["arrivals"]) for url in urls]
        return sorted((at, is_first) for is_first, times in seen for at in times if at >= since)

    async with client(urls) as ask:
        await load(ask, callers, seconds=2)
        await server.set(urls[0], latency=10 * LATENCY)
        since = time.time()
        await load(ask, callers, seconds=seconds)
        share = statistics.mean(is_first for _, is_first in await arrivals(since))
        await server.set(urls[0], latency=LATENCY)
        since, back = time.time(), math.inf
        while back == math.inf and time.time() - since < RECOVERY:
            await load(ask, callers, seconds=1)
            latest = (await arrivals(since))[-_WINDOW:]
            if len(latest) == _WINDOW and statistics.mean(is_first for _, is_first in latest) >= 0.3:
                back = time.time() - since
    return {f"slow share {callers}": share, f"recovery {callers}": back}


async def dead_member(client, server):
    urls = await server.deploy(3, latency=LATENCY)
    async with client(urls) as ask:
        calls = asyncio.create_task(load(ask, CALLERS, seconds=5))
        await asyncio.sleep(1.5)
        await server.set(urls[0], dead=True)
        return {"failed": (await calls)[1]}


async def cpu(client, server, rounds=61, calls=15):
    """The two take turns, so that a slow spell of the machine hits both."""
    async with client(await server.deploy(1)) as plain, client(await server.deploy(3)) as pooled:
        times = {plain: [], pooled: []}
        for _ in range(rounds):
            for ask, found in times.items():
                started = time.process_time()
                await load(ask, 1, calls=calls)
                found.append((time.process_time() - started) / calls)
    ratios = [pool / one for one, pool in zip(*times.values(), strict=True)]
    return {"cpu": statistics.median(ratios), "microseconds": statistics.median(times[pooled]) * 1e6}


async def hedging(client, server, calls=2000, median=2 * LATENCY):
    async def run(calls, hedge_after, **behaviour):
        (url,) = await server.deploy(1, **behaviour)
        async with client([url], hedge_after) as ask:
            durations, failed = await load(ask, CALLERS, calls=calls)
        return durations + [math.inf] * failed, len((await server.set(url))["arrivals"]) - calls

    def p99(durations):
        return sorted(durations)[int(len(durations) * 0.99)]

    before, _ = await run(calls, None, latency=median, tail=0.03)
    after, extra = await run(calls, 3 * median, latency=median, tail=0.03)
    _, in_outage = await run(100, 3 * median, latency=6 * median)
    return {"p99": p99(after) / p99(before), "extra": extra / calls, "outage": in_outage}

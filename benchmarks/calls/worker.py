"""One client in a process of its own, so that no library pays for another's threads or garbage.

It reads one request a line, [name, arguments], and answers each with a line of JSON.
"""

import asyncio
import importlib
import itertools
import json
import resource
import sys
import time

from benchmarks.calls.cases import CASES
from benchmarks.calls.workload import answer, question


class Worker:
    def __init__(self, name, url):
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        self._numbers = itertools.count(100_000)
        self._client = importlib.import_module(f"benchmarks.calls.clients.{name}").Client(url)

    def first_call(self):
        """CPU seconds from the start of the process to the first answer."""
        self.measure("text", 0)
        return time.process_time()

    def measure(self, name, seconds):
        """CPU seconds for a unit of work, in all threads, over a slice of about `seconds`."""
        case = CASES[name]
        method = getattr(self._client, case.method, None)
        if method is None:
            return None
        replies = {}
        start = time.process_time()
        runs = self._runs(time.perf_counter() + seconds)
        if case.method == "blocking":
            for number in runs:
                replies[number] = method(question(case.kind, number))
        else:
            self._loop.run_until_complete(self._call(case, method, runs, replies))
        spent = time.process_time() - start
        for number, reply in replies.items():
            _check(case.kind, number, reply)
        return spent / len(replies) / (1 if name == "crowd" else case.units)

    def memory(self, sizes):
        """The peak resident bytes when a single batch has reached each of `sizes`."""

        async def run():
            peaks, done = [], 0
            async for outcome in self._client.batch(question("text", n) for n in range(max(sizes))):
                _check("text", outcome.index, outcome.error or outcome.value)
                done += 1
                if done in sizes:
                    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                    peaks.append(peak if sys.platform == "darwin" else peak * 1024)
            return peaks

        return self._loop.run_until_complete(run())

    def _runs(self, until):
        yield next(self._numbers)
        while time.perf_counter() < until:
            yield next(self._numbers)

    async def _call(self, case, method, runs, replies):
        async def one(number):
            replies[number] = await method(question(case.kind, number, case.paced))

        for number in runs:
            if case.kind == "held":
                await asyncio.gather(one(number), *(one(next(self._numbers)) for _ in range(case.units - 1)))
            else:
                await one(number)


def _check(kind, number, reply):
    found = reply.model_dump() if hasattr(reply, "model_dump") else reply
    if found != answer(kind, number):
        raise AssertionError(f"Request {kind}/{number} got a wrong answer: {reply!r:.300}")


def main():
    answers, sys.stdout = sys.stdout, sys.stderr  # Some libraries print.
    worker = Worker(*sys.argv[1:])
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(getattr(worker, name)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()

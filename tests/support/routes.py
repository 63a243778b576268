"""Scripted routes that note when they were asked, for tests on virtual time."""

import asyncio

from tests.support.clock import now, timed_engine
from tests.support.services import Desk
from tramai import ProviderError, ProviderRegistry, with_options
from tramai.testing import FakeProvider


class Timed(FakeProvider):
    """Gives `replies` in order and then the last for ever. A number is a pause before "ok"."""

    def __init__(self, *replies):
        self.script, self.times, started = list(replies), [], now()

        async def reply(_):
            self.times.append(round(now() - started, 3))
            step = self.script.pop(0) if len(self.script) > 1 else self.script[0]
            if isinstance(step, int | float):
                return await asyncio.sleep(step, "ok")
            return step() if callable(step) else step

        super().__init__(reply)


def down(**fields):
    return lambda: ProviderError("Down.", **{"status": 503, **fields})


def desk_on(*providers, options=None, **engine):
    named = dict(zip("abc", providers, strict=False))
    desk = timed_engine(ProviderRegistry(named), model=[f"{name}:m" for name in named], **engine).create(Desk)
    return with_options(desk, **(options or {}))


async def outcomes(desk, count):
    return await asyncio.gather(*(desk.ask("Hi") for _ in range(count)), return_exceptions=True)

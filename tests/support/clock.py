"""An event loop whose clock jumps to the next timer, so that tests never wait."""

import asyncio
import functools

from tramai import TramaiEngine


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__()
        self._now = 1000.0
        select = self._selector.select

        def jump(timeout):
            self._now += timeout or 0
            return select(None if timeout is None else 0)

        self._selector.select = jump

    def time(self):
        return self._now


def virtual_time(test):
    """Run an async test on a `VirtualLoop`. It must use no sockets and no threads."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(test(*args, **kwargs))

    return run


def now():
    return asyncio.get_running_loop().time()


def timed_engine(*args, clock=None, **options):
    """An engine on `clock`, or else on the running loop's, with no jitter."""

    class Engine(TramaiEngine):
        _clock = staticmethod(clock or asyncio.get_running_loop().time)

    engine = Engine(*args, **options)
    engine._runtime.random = lambda: 0.0
    return engine

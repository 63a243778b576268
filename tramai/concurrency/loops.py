"""An event loop that has a thread to itself, also under gevent."""

import asyncio
import contextlib
import sys
from collections.abc import Iterator


def new_loop() -> asyncio.AbstractEventLoop:
    if _threads_are_greenlets():
        from tramai.concurrency.greenlets import ParentOnlySelector

        return asyncio.SelectorEventLoop(ParentOnlySelector())
    return asyncio.new_event_loop()


@contextlib.contextmanager
def serving(loop: asyncio.AbstractEventLoop, grace: float) -> Iterator[None]:
    """The block runs `loop`. Then its tasks are cancelled, get `grace` seconds to clean up, and it closes.

    Not `asyncio.run`: its shutdown may start a thread, which Python refuses while it exits.
    """
    with contextlib.ExitStack() as stack:
        if _threads_are_greenlets():
            from tramai.concurrency.greenlets import own_running_loop

            stack.enter_context(own_running_loop())
        stack.callback(loop.close)
        yield
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=grace))
        loop.run_until_complete(loop.shutdown_asyncgens())


def _threads_are_greenlets() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))

"""Keeps what a stage does to its own task, or an exit that it asks for, away from the run."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from tramai.concurrency.tasks import stop


class Exited(Exception):
    """Stands for a `SystemExit`, which in a task would end the event loop and every other run on it."""


def without_exit(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except SystemExit as error:
        raise Exited(error.code) from error


async def in_own_task(work: Awaitable[Any]) -> Any:
    """If the caller is cancelled, `work` is cancelled once and awaited, and its outcome is dropped.

    So it can neither swallow a cancellation nor have its clean-up cut short by a second one.
    """

    async def contained() -> Any:
        try:
            return await work
        except SystemExit as error:
            raise Exited(error.code) from error

    # Every async step comes here, and `asyncio.wait` does more than it needs.
    loop = asyncio.get_running_loop()
    task, done = loop.create_task(contained()), loop.create_future()
    task.add_done_callback(lambda _: None if done.done() else done.set_result(None))
    try:
        await done
    except asyncio.CancelledError:
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        await stop(task)
        raise
    return task.result()

"""All that one engine's calls share."""

import asyncio
import contextlib
import random
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tramai.concurrency.loop_thread import LoopThread
from tramai.concurrency.per_loop import PerLoop
from tramai.core.errors import ConfigurationError
from tramai.core.plugins import Observer, ResponseCache, StructuredOutput
from tramai.core.protocols.memory import ChatMemory
from tramai.engine.hooks.interceptors import Interceptors
from tramai.engine.routes.router import Router
from tramai.resilience.breaker import CircuitBreaker
from tramai.resilience.budget import TokenBudget
from tramai.resilience.retry import RetryPolicy
from tramai.tools.registry import Toolbox

T = TypeVar("T")


@dataclass(kw_only=True, eq=False, repr=False)
class Runtime:
    router: Router
    retry: RetryPolicy
    breaker: CircuitBreaker | None
    budget: TokenBudget | None
    cache: ResponseCache | None
    interceptors: Interceptors
    observers: tuple[Observer, ...]
    memory: ChatMemory | None
    toolbox: Toolbox
    approve: Callable[..., Any] | None
    structured_output: StructuredOutput | None
    clock: Callable[[], float]
    random: Callable[[], float] = random.random
    thread: LoopThread = field(default_factory=LoopThread)
    flights: PerLoop[dict[object, Any]] = field(default_factory=PerLoop)
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    closed: bool = False

    def check_open(self) -> None:
        if self.closed:
            raise ConfigurationError("The engine is closed. Make calls inside its `with` block.")

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task that is not collected while it runs, and that closing the engine cancels."""
        task = asyncio.create_task(coroutine)
        self.tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        if not task.cancelled():
            task.exception()  # whoever waits gets it; if nobody does, it is not worth a warning

    async def aclose(self) -> None:
        loop = asyncio.get_running_loop()
        mine = []
        for task in list(self.tasks):
            if task.get_loop() is loop:
                mine.append(task)
                task.cancel()
            else:
                with contextlib.suppress(RuntimeError):  # its loop has closed
                    task.get_loop().call_soon_threadsafe(task.cancel)
        if mine:
            await asyncio.wait(mine)
        for source in self.toolbox.sources.values():
            await source._aclose()
        for provider in self.router.providers:
            if close := getattr(provider, "aclose", None):
                await close()

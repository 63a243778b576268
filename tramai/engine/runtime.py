"""All that one engine's calls share."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tramai.concurrency.loop_thread import LoopThread
from tramai.concurrency.per_loop import PerLoop
from tramai.concurrency.tasks import BackgroundTasks
from tramai.core.errors import ConfigurationError
from tramai.core.plugins import Observer, StructuredOutput
from tramai.core.protocols.memory import ChatMemory
from tramai.engine.config.overrides import Overrides
from tramai.engine.events import EventQueue
from tramai.engine.hooks import observers as dispatch
from tramai.engine.hooks.interceptors import Interceptors
from tramai.engine.routes.router import Router
from tramai.resilience.breaker import CircuitBreaker
from tramai.resilience.budget import TokenBudget
from tramai.resilience.guarded_cache import GuardedCache
from tramai.resilience.retry import RetryPolicy
from tramai.tools.registry import Toolbox
from tramai.tools.running import CLEANUP

if TYPE_CHECKING:
    from tramai.learned.drift import DriftMonitor
    from tramai.learned.tuned import Tuned

_LAST_CHANCE = 1.0  # seconds that closing waits for a task that it has cancelled


@dataclass(kw_only=True, eq=False, repr=False)
class Runtime:
    router: Router
    retry: RetryPolicy
    breaker: CircuitBreaker | None
    budget: TokenBudget | None
    cache: GuardedCache | None
    interceptors: Interceptors
    observers: tuple[Observer, ...]
    memory: ChatMemory | None
    toolbox: Toolbox
    approve: Callable[..., Any] | None
    structured_output: StructuredOutput | None
    overrides: Overrides = field(default_factory=lambda: Overrides({}, {}))
    require_namespace: bool = False
    tunings: "dict[Tuned, DriftMonitor]"
    clock: Callable[[], float]
    random: Callable[[], float] = random.random
    thread: LoopThread = field(default_factory=LoopThread)
    flights: PerLoop[dict[object, Any]] = field(default_factory=PerLoop)
    tasks: BackgroundTasks = field(default_factory=BackgroundTasks)  # streams and shared requests
    abandoned: BackgroundTasks = field(default_factory=BackgroundTasks)  # tools that ignore a cancellation
    hooks: BackgroundTasks = field(default_factory=BackgroundTasks)  # observers' async hooks
    unread_streams: set[EventQueue] = field(default_factory=set)
    closed: bool = False

    def check_open(self) -> None:
        if self.closed:
            raise ConfigurationError("The engine is closed. Make calls inside its `with` block.")

    def check_namespace(self, namespace: str | None) -> None:
        if self.require_namespace and not namespace:
            raise ConfigurationError(
                "The engine has require_namespace=True, and no namespace is set. Use "
                "call_options(namespace=...), or with_options in a thread that options do not reach."
            )

    async def aclose(self) -> None:
        """End what goes on in the background, and then close the connections."""
        own_loop = self.thread.loop
        # A cancelled stream may wait for its tools, and then for its hooks.
        await self.tasks.end(grace=0, cleanup=CLEANUP + dispatch.PATIENCE + _LAST_CHANCE, also=own_loop)
        await asyncio.gather(
            self.abandoned.end(grace=0, cleanup=_LAST_CHANCE, also=own_loop),
            self.hooks.end(grace=dispatch.PATIENCE, cleanup=_LAST_CHANCE, also=own_loop),
        )
        for source in self.toolbox.sources.values():
            await source._aclose()
        for provider in self.router.providers:
            if close := getattr(provider, "aclose", None):
                await close()

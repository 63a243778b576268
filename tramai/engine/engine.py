"""`TramaiEngine`, the public face of a `Runtime`."""

import inspect
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from tramai.concurrency.bounded_threads import call_store
from tramai.concurrency.threads import in_thread
from tramai.core.closing import Closing
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Message, ToolCall
from tramai.core.plugins import Observer, ResponseCache, StructuredOutput
from tramai.core.pool import Models
from tramai.core.protocols.memory import ChatMemory, scoped
from tramai.core.protocols.provider import Provider
from tramai.engine.binding import NEEDS_MEMORY
from tramai.engine.checks import check_arguments
from tramai.engine.config.overrides import Overrides, with_arguments
from tramai.engine.hooks.interceptors import Interceptors
from tramai.engine.proxy import create_proxy
from tramai.engine.routes.registry import ProviderRegistry
from tramai.engine.routes.route import Policies
from tramai.engine.routes.router import Router
from tramai.engine.runtime import Runtime
from tramai.resilience.breaker import CircuitBreaker
from tramai.resilience.budget import TokenBudget
from tramai.resilience.cache import InMemoryResponseCache
from tramai.resilience.guarded_cache import GuardedCache
from tramai.resilience.prices import Price
from tramai.resilience.retry import RetryPolicy
from tramai.resilience.state import RouteState
from tramai.service.options import CURRENT
from tramai.tools.definition import ToolContext, ToolSource
from tramai.tools.registry import Toolbox, ToolRegistry

if TYPE_CHECKING:
    from tramai.engine.preview import Preview
    from tramai.learned.tuned import HasTuned

T = TypeVar("T")


class _NewCache:
    """The default of `cache`, since `None` means no cache and engines must not share one."""

    def __repr__(self) -> str:
        return "<a new InMemoryResponseCache>"


_NEW_CACHE: Any = _NewCache()
_RETRY = RetryPolicy()
_STEERING_BREAKER = CircuitBreaker(fail_fast=False)


class TramaiEngine(Closing):
    """Makes services, and owns what their calls share. One engine serves all threads and loops.

        with TramaiEngine(model="openai:gpt-6-luna") as engine:
            billing = engine.create(Billing)

    Args:
        provider_or_registry: One provider for every model, or a `ProviderRegistry`. Without either, a
            model's prefix sets its provider up from the environment.
        model: For services that name none: "provider:model", an alias, a `Pool`, or a list of fallbacks.
        retry: The waits between attempts on one route.
        circuit_breaker: When a failing route is skipped. `None` turns it off.
        token_budget: Limits on the tokens of each call.
        cache: Where `cacheable` calls keep their replies. `None` keeps none.
        interceptors: They see, and may change, what goes to a model and what comes back.
        observers: They are told what each call does.
        memory: Keeps conversations.
        tools: Functions and MCP servers that operations may list by name.
        approve: Asked before each tool runs.
        structured_output: Replaces the built-in schemas and parser.
        prices: By route or model, where the known prices are missing or wrong.
        shared_state: Shares breakers, holds and rate limits with other processes.
        tunings: What `tune` has learned, for the methods that it was made for.
        defaults: Settings for the operations that, like their services, do not set them.
        operations: Settings by "Service.method". They win over the code, but not over a call's options.
        require_namespace: Refuse calls, conversations and runs that have no `namespace`.

    Raises:
        ConfigurationError: One, with every argument that is wrong.
    """

    _clock = staticmethod(time.monotonic)

    def __init__(
        self,
        provider_or_registry: Provider | ProviderRegistry | None = None,
        /,
        *,
        model: Models | None = None,
        retry: RetryPolicy = _RETRY,
        circuit_breaker: CircuitBreaker | None = _STEERING_BREAKER,
        token_budget: TokenBudget | None = None,
        cache: ResponseCache | None = _NEW_CACHE,
        interceptors: Sequence[object] = (),
        observers: Sequence[Observer] = (),
        memory: ChatMemory | None = None,
        tools: Sequence[Callable[..., Any] | ToolSource] = (),
        approve: Callable[[ToolContext, ToolCall], bool | Awaitable[bool]] | None = None,
        structured_output: StructuredOutput | None = None,
        prices: Mapping[str, Price] | None = None,
        shared_state: RouteState | None = None,
        tunings: Sequence["HasTuned"] = (),
        defaults: Mapping[str, Any] | None = None,
        operations: Mapping[str, Mapping[str, Any]] | None = None,
        require_namespace: bool = False,
    ) -> None:
        source = ProviderRegistry() if provider_or_registry is None else provider_or_registry
        cache = InMemoryResponseCache() if cache is _NEW_CACHE else cache
        check_arguments(
            source,
            model=model,
            retry=retry,
            circuit_breaker=circuit_breaker,
            token_budget=token_budget,
            cache=cache,
            interceptors=interceptors,
            observers=observers,
            memory=memory,
            tools=tools,
            approve=approve,
            structured_output=structured_output,
            prices=prices,
            shared_state=shared_state,
            tunings=tunings,
            defaults=defaults,
            operations=operations,
            require_namespace=require_namespace,
        )
        defaults = defaults or {}
        policies = Policies(circuit_breaker, dict(prices or {}), shared_state or RouteState(), self._clock)
        self._runtime = Runtime(
            router=Router(source, model or defaults.get("model"), policies),
            overrides=Overrides(defaults, operations or {}),
            require_namespace=require_namespace,
            clock=self._clock,
            retry=retry,
            breaker=circuit_breaker,
            budget=token_budget,
            cache=None if cache is None else GuardedCache(cache, self._clock),
            interceptors=Interceptors(interceptors),
            observers=tuple(observers),
            memory=memory,
            tunings={each._tuned: each._tuned.new_monitor() for each in tunings},
            toolbox=Toolbox(tools),
            approve=approve,
            structured_output=structured_output,
        )

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **arguments: Any) -> Self:
        """An engine whose providers, models, policies and settings come from a TOML file.

            engine = TramaiEngine.from_config("tramai.toml", memory=MessageWindowChatMemory())

        The file runs no code, but it can send any environment variable to any address. Guard it as code.

        Args:
            path: The file.
            **arguments: Keywords of the engine. They win over the file; `defaults`, `operations` and
                `prices` do so key by key.

        Raises:
            ConfigurationError: The file cannot be read, or has mistakes. All are listed, with their places.
        """
        from tramai.engine.config.file import read_config  # most programs never need TOML

        registry, keywords = read_config(path)
        return cls(registry, **with_arguments(keywords, arguments))

    @property
    def tools(self) -> ToolRegistry:
        """The tools that operations may list by name."""
        return ToolRegistry(self._runtime.toolbox)

    def create(self, service: Callable[..., T]) -> T:
        """Make a working object of a service. It has the Protocol's type, and is safe to keep and share.

        Args:
            service: A Protocol that is marked with `@ai_service`.

        Raises:
            ConfigurationError: One, with every mistake in the service, its models, its keys and its tools.
        """
        self._runtime.check_open()
        return create_proxy(self._runtime, service)

    def preview(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Preview":
        """The first request that `method(*args, **kwargs)` would send. Nothing is sent or observed.

            print(engine.preview(desk.classify, "My card is lost").messages)

        Args:
            method: A method of one of this engine's services. Options apply as they would to a call.

        Returns:
            The request's `route`, `messages`, `body` and `estimated_tokens`.

        Raises:
            ConfigurationError: `method` is not this engine's, or a real call would raise one before sending.
        """
        from tramai.engine.service_method import ServiceMethod

        target = ServiceMethod.of(method, "preview")
        if target.runtime is not self._runtime:
            raise ConfigurationError(f"{target.name} is from another engine. Call preview on that one.")
        return target.preview(inspect.signature(method).bind_partial(*args, **kwargs).arguments)

    # These two are awaited, but like any method they take the namespace when they are called.

    def history(self, conversation_id: str) -> Coroutine[Any, Any, Sequence[Message]]:
        """All that the memory holds of a conversation in the current namespace, oldest first. Await it.

        Args:
            conversation_id: As its calls were given it.

        Raises:
            ConfigurationError: The engine has no memory, or requires a namespace that is missing.
            StoreError: The memory cannot be read.
        """
        memory, key = self._conversation(conversation_id)
        return call_store(getattr(memory, "history", memory.load), key)

    def forget(self, conversation_id: str) -> Coroutine[Any, Any, None]:
        """Delete a conversation of the current namespace from the memory. Await it.

        Args:
            conversation_id: As its calls were given it.

        Raises:
            ConfigurationError: The engine has no memory, or requires a namespace that is missing.
            StoreError: The memory cannot be written.
        """
        memory, key = self._conversation(conversation_id)
        return call_store(memory.clear, key)

    def _conversation(self, conversation_id: str) -> tuple[ChatMemory, str]:
        self._runtime.check_namespace(CURRENT.get().namespace)
        if self._runtime.memory is None:
            raise ConfigurationError(NEEDS_MEMORY)
        if not isinstance(conversation_id, str):
            raise ConfigurationError(f"A conversation's id is a str, not {type(conversation_id).__name__}.")
        return self._runtime.memory, scoped(CURRENT.get().namespace, conversation_id)

    def run_blocking(self, coroutine: Coroutine[Any, Any, T], /) -> T:
        """Run any of tramai's async methods from blocking code, on the engine's loop, and give its result.

            result = engine.run_blocking(runner.run(flow, "input"))

        Args:
            coroutine: What the async method returned.

        Raises:
            ConfigurationError: The engine is closed, or this is called on the engine's own loop.
        """
        if self._runtime.closed:
            coroutine.close()
            self._runtime.check_open()
        return self._runtime.thread.run(coroutine)

    def close(self) -> None:
        """Stop open streams, and close the providers' connections. Stores stay open."""
        runtime = self._runtime
        if not runtime.closed:
            runtime.closed = True
            try:
                runtime.thread.run(runtime.aclose())
            finally:
                runtime.thread.stop()

    async def aclose(self) -> None:
        """As `close`, for async code."""
        runtime = self._runtime
        if not runtime.closed:
            runtime.closed = True
            try:
                await runtime.aclose()
            finally:
                await in_thread(runtime.thread.stop)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

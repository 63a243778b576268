"""The object that `create` gives: each method starts a call."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any, TypeVar, Unpack, cast, get_origin

from tramai.concurrency.loop_thread import Caller
from tramai.core.checks import mistakes
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Message
from tramai.engine import steps
from tramai.engine.binding import NEEDS_MEMORY, Binding, bind, with_chosen_types, with_overrides
from tramai.engine.call import Call
from tramai.engine.events import EventQueue
from tramai.engine.runtime import Runtime
from tramai.engine.scope import SCOPE
from tramai.engine.streams.blocking import BlockingStream
from tramai.engine.streams.stream import Stream
from tramai.engine.streams.views import VIEWS
from tramai.service.definition import read_service
from tramai.service.inputs.history import checked_history
from tramai.service.inputs.quoted import Sources, texts_in
from tramai.service.options import CURRENT, NO_OPTIONS, OptionKeywords, Options

T = TypeVar("T")


class _Proxy:
    def __init__(self, options: Options) -> None:
        self._tramai_options = options

    def __repr__(self) -> str:
        return f"<tramai service {type(self).__name__}>"

    def __deepcopy__(self, memo: object) -> "_Proxy":
        return self  # a copy of its allowance could be spent a second time


class _Method:
    """Passes for the declared function with `inspect`.

    A real `async def` would not do: it could take its options only once it is awaited.
    """

    def __init__(self, runtime: Runtime, binding: Binding) -> None:
        self._runtime, self._binding = runtime, binding
        function, signature = binding.operation.function, binding.operation.signature
        for name in ("module", "name", "qualname", "code", "defaults", "kwdefaults"):
            setattr(self, f"__{name}__", getattr(function, f"__{name}__"))
        self.__doc__ = function.__doc__ or binding.operation.description  # read by a model, in a tool
        hints = {name: each.annotation for name, each in signature.parameters.items()}
        hints["return"] = signature.return_annotation
        self.__annotations__ = {name: hint for name, hint in hints.items() if hint is not signature.empty}
        self.__signature__ = signature
        is_simple = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in signature.parameters.values())
        self._positional = tuple(signature.parameters) if is_simple else ()

    def __get__(self, proxy: _Proxy | None, owner: type | None = None) -> Any:
        return self if proxy is None else MethodType(self, proxy)

    def __call__(self, proxy: _Proxy, /, *args: Any, **kwargs: Any) -> Any:
        return self.start(self.begin(proxy, args, kwargs))

    @property
    def _tramai_pausing_tools(self) -> list[str]:
        """Read where the method is itself used as a tool, in which it could not pause."""
        return self._runtime.toolbox.pausing(self._binding.tools)

    def start(self, call: Call) -> Any:
        """What the method returns: a stream, a coroutine or the value."""
        if call.record is not None and call.caller is not None:
            call.record.check_may_block()
        if call.events is not None:
            return Stream(call) if call.caller is None else BlockingStream(call)
        return (
            steps.run(call) if call.caller is None else self._runtime.thread.run(steps.run(call), call.caller)
        )

    def begin(self, proxy: _Proxy, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        self._runtime.check_open()
        arguments = self._bind(proxy, args, kwargs)
        binding, options = self.configured(proxy)
        operation, roles = binding.operation, binding.operation.roles
        conversation = arguments[roles.conversation] if roles.conversation else None
        if conversation is None and options.values:
            conversation = options.values.get("conversation_id")
        if conversation is not None and not isinstance(conversation, str):
            raise ConfigurationError(f"A ConversationId must be a str, not {type(conversation).__name__}.")
        if roles.types:
            binding = with_chosen_types(self._runtime, binding, arguments)
        earlier = binding.examples
        if roles.history:
            earlier += tuple(checked_history(roles.history, arguments[roles.history]))
            if conversation is not None:
                raise ConfigurationError(
                    f"{operation.service}.{operation.name} takes a History, so it cannot also have the "
                    "option conversation_id. Call it with conversation_id=None."
                )
        prompt = operation.prompt.messages(arguments, options.values.get("instructions"))
        call = self.new_call(binding, options, arguments, prompt, earlier, conversation)
        if call.scope is not None and call.scope.records is not None:
            call.record = call.scope.records.open(operation, arguments)
        return call

    def configured(self, proxy: _Proxy) -> tuple[Binding, Options]:
        """The options that are in force for a call made now, and the binding under them."""
        options = CURRENT.get().under(proxy._tramai_options)
        runtime, binding = self._runtime, self._binding
        if runtime.require_namespace:
            runtime.check_namespace(options.namespace)
        if options.values or binding.needs_keys:
            binding = with_overrides(runtime, binding, options)
        return binding, options

    def new_call(
        self,
        binding: Binding,
        options: Options,
        arguments: Mapping[str, Any],
        prompt: list[Message],
        earlier: Sequence[Message],
        conversation: str | None,
    ) -> Call:
        runtime, operation = self._runtime, binding.operation
        if conversation is not None and runtime.memory is None:
            raise ConfigurationError(NEEDS_MEMORY)
        caller, events, sources = Caller() if operation.returns.blocking else None, None, None
        if binding.output.quotes:
            sources = Sources(texts_in([arguments.get(name) for name in operation.roles.sent]))
        if kind := operation.returns.stream:
            name = f"{operation.service}.{operation.name}"
            events = EventQueue(VIEWS[kind](binding.output), name, runtime.unread_streams, sources)
        scope = SCOPE.get()
        return Call(
            runtime,
            binding,
            options,
            prompt,
            conversation,
            caller,
            events,
            arguments,
            earlier,
            sources,
            scope,
        )

    def _bind(self, proxy: _Proxy, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        # The usual case, which `inspect` is slow at.
        if not kwargs and len(args) + 1 == len(self._positional):
            return dict(zip(self._positional, (proxy, *args), strict=True))
        try:
            bound = self.__signature__.bind(proxy, *args, **kwargs)
        except TypeError as error:
            operation = self._binding.operation
            raise TypeError(f"{operation.service}.{operation.name}(): {error}") from None
        bound.apply_defaults()
        return bound.arguments


def create_proxy(runtime: Runtime, service: Callable[..., T]) -> T:
    declared, service = service, get_origin(service) or service
    if not inspect.isclass(service):
        raise ConfigurationError(
            f"{service!r} is not a Protocol. Pass the class that has @ai_service above it."
        )
    problems: list[str] = []
    members: dict[str, Any] = {"__module__": service.__module__, "__doc__": service.__doc__}
    # A missing key is one mistake, however many operations it stops.
    places: dict[str, list[str]] = {}
    for operation in runtime.overrides.apply(service.__name__, read_service(declared, problems), problems):
        found: list[str] = []
        if binding := bind(runtime, operation, found):
            members[operation.name] = _Method(runtime, binding)
        for problem in dict.fromkeys(found):
            places.setdefault(problem, []).append(operation.name)
    problems += [f"{', '.join(names)}: {problem}" for problem, names in places.items()]
    if problems:
        raise mistakes(service.__name__, problems)
    return cast(T, type(service.__name__, (_Proxy, service), members)(NO_OPTIONS))


def awaitable_form(function: Any) -> tuple[Callable[[Any], Any], Runtime | None]:
    """A service's method as one to await, even if it is declared blocking, and its engine's runtime."""
    method = getattr(function, "__func__", None)
    if not isinstance(method, _Method):
        return function, None
    if method._binding.operation.returns.stream:
        raise ConfigurationError("A batch needs whole answers. Use a method that is not a stream.")

    async def call(item: Any) -> Any:
        return await steps.run(method.begin(function.__self__, (item,), {}))

    return call, method._runtime


def with_options(service: T, /, **options: Unpack[OptionKeywords]) -> T:
    """A copy of a service whose calls all have these options, wherever they are made.

        acme = with_options(billing, namespace="acme", model="small")

    Args:
        service: What `engine.create` or `with_options` gave.
        **options: As for `call_options`, and they win over those.

    Raises:
        ConfigurationError: `service` is no service, or an option is unknown or not valid.
    """
    if not isinstance(service, _Proxy):
        raise ConfigurationError(f"with_options takes what engine.create() gives, not {service!r}.")
    return type(service)(service._tramai_options.under(Options.of(options)))

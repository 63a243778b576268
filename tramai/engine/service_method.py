"""A service's method taken apart, for code that starts its calls itself: previews, evaluation and tuning."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tramai.core.checks import mistakes
from tramai.core.errors import ConfigurationError
from tramai.engine.binding import Binding, with_chosen_types
from tramai.engine.call import Call
from tramai.engine.examples import example_messages
from tramai.engine.preview import Preview, first_request
from tramai.engine.proxy import _Method, _Proxy
from tramai.engine.runtime import Runtime
from tramai.engine.tunings import BoundTuning
from tramai.service.definition import Operation
from tramai.service.options import Options


@dataclass(frozen=True)
class ServiceMethod:
    """`given` has the arguments that a `functools.partial` fixed, such as a `Private`."""

    method: _Method
    proxy: _Proxy
    given: Mapping[str, Any]

    @classmethod
    def of(cls, function: Any, purpose: str) -> "ServiceMethod":
        """Raises a `ConfigurationError` that names `purpose` if `function` is no method of a service."""
        fixed = function if isinstance(function, partial) else None
        bound: Any = fixed.func if fixed else function
        method = getattr(bound, "__func__", None)
        if not isinstance(method, _Method):
            raise ConfigurationError(
                f"{purpose} takes a method of what engine.create() gives, such as desk.classify, "
                f"not {getattr(bound, '__qualname__', type(bound).__name__)}."
            )
        try:
            given = inspect.signature(bound).bind_partial(*fixed.args, **fixed.keywords) if fixed else None
        except TypeError as error:
            raise ConfigurationError(f"The partial does not fit {bound.__qualname__}: {error}.") from None
        return cls(method, bound.__self__, given.arguments if given else {})

    @property
    def runtime(self) -> Runtime:
        return self.method._runtime

    @property
    def operation(self) -> Operation:
        return self.method._binding.operation

    @property
    def name(self) -> str:
        return f"{self.operation.service}.{self.operation.name}"

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(list(self.operation.signature.parameters.items())[1:])

    @property
    def options(self) -> Options:
        """Those that a call made now would have."""
        return self.method.configured(self.proxy)[1]

    @property
    def binding(self) -> Binding:
        """With the options' settings, and the answer's type if a partial chooses it."""
        binding, choosers = self.method.configured(self.proxy)[0], self.operation.roles.types.values()
        if choosers:
            arguments = {name: self.given.get(name, self.parameters[name].default) for name in choosers}
            if missing := [name for name, value in arguments.items() if value is inspect.Parameter.empty]:
                raise ConfigurationError(
                    f"{missing[0]!r} chooses the type that {self.name} returns. "
                    f"Give it with functools.partial(method, {missing[0]}=...)."
                )
            binding = with_chosen_types(self.runtime, binding, arguments)
        return binding

    def with_options(self, options: Mapping[str, Any]) -> "ServiceMethod":
        return replace(self, proxy=type(self.proxy)(self.proxy._tramai_options.under(Options.of(options))))

    def with_templates(self, prompt: str | None, system: str | None) -> "ServiceMethod":
        """With other templates. One that is `None` stays as it was declared."""
        if prompt is None and system is None:
            return self
        binding, problems = self.method._binding, list[str]()
        operation = replace(self.operation, prompt=self.operation.prompt.replaced(system, prompt))
        examples = example_messages(operation, binding.output, operation.examples, problems)
        if problems:
            raise mistakes(self.name, problems)
        binding = replace(binding, operation=operation, examples=examples, chosen={})
        return replace(self, method=_Method(self.runtime, binding))

    def with_tunings(self, tunings: Mapping[str | None, BoundTuning]) -> "ServiceMethod":
        return replace(self, method=_Method(self.runtime, replace(self.method._binding, tunings=tunings)))

    def begin(self, arguments: Mapping[str, Any]) -> Call:
        """A call that has not started, with `arguments` by name beside the partial's. `steps.run` runs it."""
        bound = self.operation.signature.bind_partial(self.proxy)
        bound.arguments.update({**self.given, **arguments})
        return self.method.begin(self.proxy, bound.args[1:], bound.kwargs)

    def preview(self, arguments: Mapping[str, Any]) -> Preview:
        return self.runtime.thread.run(first_request(self.begin(arguments)))

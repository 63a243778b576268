"""Options that a caller sets around calls."""

import inspect
from collections.abc import Mapping, Sequence
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from typing import Any, Literal, Unpack

from tramai.core.checks import expect, sift
from tramai.core.errors import ConfigurationError
from tramai.core.plugins import Observer
from tramai.core.protocols.allowance import BaseAllowance
from tramai.core.variables import Assigned
from tramai.service.api_keys import ApiKeys, api_keys_problem
from tramai.service.settings import SETTING_CHECKS, SettingKeywords, optional_text, overlaid

# A key of `metadata` that marks the calls of an evaluation or a tuning, which are not real traffic.
TRIAL = "tramai.trial"


class OptionKeywords(SettingKeywords, total=False):
    namespace: str | None
    conversation_id: str | None
    instructions: str | None
    allowance: BaseAllowance | None
    metadata: Mapping[str, Any]
    observers: Sequence[Observer]
    api_keys: Mapping[str, str | Literal[True]]


def _is_observers(value: object) -> bool:
    return isinstance(value, list | tuple) and all(
        hasattr(each, "on_call_started") and not _is_unbound(each) for each in value
    )


def _is_unbound(observer: Any) -> bool:
    return isinstance(observer, type) and inspect.isfunction(
        inspect.getattr_static(observer, "on_call_started")
    )


check_observers = expect("a list of instances with on_call_started(context)", _is_observers)

_INHERITED = ("namespace", "api_keys")
_CHECKS = {
    **SETTING_CHECKS,
    "namespace": optional_text,
    "conversation_id": optional_text,
    "instructions": optional_text,
    "allowance": expect("an Allowance", lambda value: value is None or isinstance(value, BaseAllowance)),
    "metadata": expect("a dictionary", lambda value: isinstance(value, Mapping)),
    "observers": check_observers,
    "api_keys": api_keys_problem,
}


@dataclass(frozen=True, slots=True)
class Options:
    """Options as they pile up. Inner `values` replace outer ones; the other fields add up."""

    values: Mapping[str, Any] = field(default_factory=dict)
    allowances: tuple[BaseAllowance, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    observers: tuple[Observer, ...] = ()
    deadline_at: float | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        values, problems = sift(keywords, _CHECKS)
        if problems:
            raise ConfigurationError(" ".join(problems))
        if isinstance(values.get("api_keys"), Mapping):
            values["api_keys"] = ApiKeys(values["api_keys"])
        allowance = values.pop("allowance", None)
        metadata = dict(values.pop("metadata", ()))
        observers = tuple(values.pop("observers", ()))
        return cls(values, () if allowance is None else (allowance,), metadata, observers)

    @property
    def namespace(self) -> str | None:
        return self.values.get("namespace")

    @property
    def api_keys(self) -> ApiKeys | None:
        return self.values.get("api_keys")

    def under(self, inner: "Options") -> "Options":
        if inner is NO_OPTIONS:
            return self
        if self is NO_OPTIONS:
            return inner
        return Options(
            overlaid(self.values, inner.values),
            tuple(sorted({*self.allowances, *inner.allowances}, key=lambda allowance: allowance._order)),
            {**self.metadata, **inner.metadata},
            tuple({id(each): each for each in self.observers + inner.observers}.values()),
            self.deadline_at,
        )

    def inherited(self, deadline_at: float | None) -> "Options":
        """What a call made inside a tool starts from."""
        values = {name: self.values[name] for name in _INHERITED if self.values.get(name) is not None}
        return Options(values, self.allowances, self.metadata, self.observers, deadline_at)


NO_OPTIONS = Options()
CURRENT: ContextVar[Options] = ContextVar("tramai_options", default=NO_OPTIONS)


def applied(options: Options) -> Assigned[Options]:
    return Assigned(CURRENT, options)


class _Block:
    """A `contextmanager` would also pass for a decorator, and do nothing above an `async def`."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def __enter__(self) -> None:
        token = CURRENT.set(CURRENT.get().under(self._options))
        _ENTERED.set((*_ENTERED.get(), (self, token)))

    def __exit__(self, *_: object) -> None:
        entered = _ENTERED.get()
        mine = [place for place, (block, _) in enumerate(entered) if block is self]
        if not mine:
            raise ValueError("A call_options block must end in the task where it began. Use with_options.")
        CURRENT.reset(entered[mine[-1]][1])
        _ENTERED.set(entered[: mine[-1]] + entered[mine[-1] + 1 :])


# Kept for each task and thread, not in the block, since several of them may be inside one block at once.
_ENTERED: ContextVar[tuple[tuple[_Block, Token[Options]], ...]] = ContextVar("tramai_blocks", default=())


def call_options(**options: Unpack[OptionKeywords]) -> _Block:
    """Apply options to the methods that are called inside a `with` block, in this thread or task.

        with call_options(namespace="acme", deadline=10):
            billing.extract(text)

    Args:
        **options: Any setting, or `namespace`, `conversation_id`, `instructions`, `allowance`, `api_keys`,
            `metadata` or `observers`. Where blocks nest, allowances, metadata and observers add up, and
            for the rest the inner block wins.

    Raises:
        ConfigurationError: An option is unknown, or its value is not valid.
    """
    return _Block(Options.of(options))

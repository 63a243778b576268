"""The settings of a call, their defaults and their checks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict, get_args

from tramai.core.checks import Check, expect, number_problem
from tramai.core.messages import ReasoningEffort
from tramai.core.pool import Models, Pool


class SettingKeywords(TypedDict, total=False):
    model: Models | None
    provider: str | None
    temperature: float | None
    max_tokens: int | None
    extra_body: Mapping[str, Mapping[str, Any]] | None
    reasoning: ReasoningEffort | None
    prompt_cache: bool
    provider_retries: int
    max_repairs: int
    timeout: float | None
    deadline: float | None
    cacheable: bool
    cache_ttl: float | None
    tools: Sequence[Callable[..., Any] | str]
    max_tool_rounds: int
    hedge_after: float | None
    escalate_to: Models | None


@dataclass(frozen=True, slots=True)
class Settings:
    model: Models | None = None
    provider: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    extra_body: Mapping[str, Mapping[str, Any]] | None = None
    provider_retries: int = 3
    max_repairs: int = 2
    timeout: float | None = 120
    deadline: float | None = 600
    cacheable: bool = False
    cache_ttl: float | None = 60
    tools: Sequence[Callable[..., Any] | str] = ()
    max_tool_rounds: int = 5
    reasoning: ReasoningEffort | None = None
    prompt_cache: bool = False
    hedge_after: float | None = None
    escalate_to: Models | None = None


class _Fresh(dict[str, Any]):
    """An `extra_body` that was set within a level that cleared it, so no outer level adds to it."""


def overlaid(outer: Mapping[str, Any], inner: Mapping[str, Any]) -> dict[str, Any]:
    """Two levels of settings as one. The inner replace the outer, but `extra_body` merges by provider."""
    values = {**outer, **inner}
    added = inner.get("extra_body")
    if added and "extra_body" in outer and not isinstance(added, _Fresh):
        before = outer["extra_body"]
        kind = dict if before and not isinstance(before, _Fresh) else _Fresh
        values["extra_body"] = kind({**(before or {}), **added})
    return values


def is_models(value: object) -> bool:
    names = value if isinstance(value, list | tuple) else [value]
    return bool(names) and all(
        isinstance(name, Pool) or (isinstance(name, str) and name.strip()) for name in names
    )


def _is_extra_body(value: object) -> bool:
    return value is None or (
        isinstance(value, Mapping) and all(isinstance(fields, Mapping) for fields in value.values())
    )


_count = partial(number_problem, whole=True, zero=True)
_seconds = partial(number_problem, optional=True)
_models = expect(
    '"provider:model", an alias, or a list of them, or a Pool', lambda v: v is None or is_models(v)
)
optional_text = expect("a str or None", lambda value: value is None or isinstance(value, str))

SETTING_CHECKS: Mapping[str, Check] = {
    "model": _models,
    "provider": optional_text,
    "temperature": partial(number_problem, zero=True, optional=True),
    "max_tokens": partial(number_problem, whole=True, optional=True),
    "extra_body": expect('keyed by provider name, as in {"openai": {"seed": 1}}', _is_extra_body),
    "reasoning": expect(
        '"none", "low", "medium", "high" or None', lambda value: value in (None, *get_args(ReasoningEffort))
    ),
    "prompt_cache": expect("True or False", lambda value: isinstance(value, bool)),
    "provider_retries": _count,
    "max_repairs": _count,
    "timeout": _seconds,
    "deadline": _seconds,
    "cacheable": expect("True or False", lambda value: isinstance(value, bool)),
    "cache_ttl": _seconds,
    "tools": expect("a list of functions or tool names", lambda value: isinstance(value, list | tuple)),
    "max_tool_rounds": _count,
    "hedge_after": _seconds,
    "escalate_to": _models,
}

"""Checks on the arguments of `TramaiEngine`."""

from collections import Counter
from collections.abc import Mapping

from tramai.core.checks import Check, a_type, expect, mistakes, sift
from tramai.engine.config.overrides import operations_problem, settings_problem
from tramai.engine.routes.registry import ProviderRegistry, is_provider
from tramai.resilience.breaker import CircuitBreaker
from tramai.resilience.budget import TokenBudget
from tramai.resilience.prices import Price
from tramai.resilience.retry import RetryPolicy
from tramai.resilience.state import RouteState
from tramai.service.options import check_observers
from tramai.service.settings import SETTING_CHECKS


def _instance(kind: type) -> Check:
    return expect(f"{a_type(kind)} or None", lambda value: value is None or isinstance(value, kind))


def _having(*methods: str) -> Check:
    return expect(
        f"an instance with the methods {', '.join(methods)}, or None",
        lambda value: (
            value is None or (not isinstance(value, type) and all(hasattr(value, m) for m in methods))
        ),
    )


def _check_tunings(name: str, value: object) -> str | None:
    if isinstance(value, list | tuple) and not value:
        return None
    from tramai.learned.tuned import Tuned

    given = value if isinstance(value, list | tuple) else [None]
    found = [tuned.terms for each in given if isinstance(tuned := getattr(each, "_tuned", None), Tuned)]
    if len(found) < len(given):
        return f"{name} must be a list of Tuning, as in [Tuning.load(folder)], not {value!r}."
    for (method, namespace), count in Counter((each.method, each.namespace) for each in found).most_common(1):
        if count > 1:
            return f"{name} has {count} for {method} with namespace={namespace!r}. Keep one."
    return None


_CHECKS = {
    "tunings": _check_tunings,
    "model": SETTING_CHECKS["model"],
    "retry": expect("a RetryPolicy", lambda value: isinstance(value, RetryPolicy)),
    "circuit_breaker": _instance(CircuitBreaker),
    "token_budget": _instance(TokenBudget),
    "shared_state": expect(
        "a RedisSharedState", lambda value: value is None or isinstance(value, RouteState)
    ),
    "cache": _having("get", "put"),
    "interceptors": expect("a list", lambda value: isinstance(value, list | tuple)),
    "observers": check_observers,
    "memory": _having("load", "append", "clear"),
    "tools": expect("a list of functions and McpTools", lambda value: isinstance(value, list | tuple)),
    "approve": expect("a function of context and call", lambda value: value is None or callable(value)),
    "structured_output": _having("schema", "parse"),
    "defaults": settings_problem,
    "operations": operations_problem,
    "require_namespace": expect("True or False", lambda value: isinstance(value, bool)),
    "prices": expect(
        "a dictionary of Price by route or model",
        lambda value: (
            value is None or (isinstance(value, Mapping) and all(type(p) is Price for p in value.values()))
        ),
    ),
}


def check_arguments(source: object, /, **keywords: object) -> None:
    """Raise one `ConfigurationError` that lists every argument that is wrong."""
    _, problems = sift(keywords, _CHECKS)
    if not isinstance(source, ProviderRegistry) and not is_provider(source):
        problems.append(
            f"The first argument must be a provider or a ProviderRegistry, not {type(source)}. "
            'A model is named by keyword, as in model="openai:gpt-6-luna".'
        )
    if problems:
        raise mistakes("The TramaiEngine", problems)

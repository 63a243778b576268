"""`Pool`, and what else may stand for the model of a call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tramai.core.checks import mistakes, number_problem
from tramai.core.errors import ConfigurationError


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Pool:
    """Deployments that share the load of one model. A pool stands wherever a route can.

    Calls spread by weight, and away from members that are slow, full, held or open. A member that fails
    hands the request over to another before any wait.

        TramaiEngine(registry, model=[Pool({"eu:gpt-6-luna": 2, "us:gpt-6-luna": 1}), "backup:small"])

    Args:
        members: Each route's weight, or a list of routes with equal weights. A route is "provider:model",
            or an alias for one.

    Raises:
        ConfigurationError: There is no member, a name is not text, or a weight is not above 0.
    """

    _members: tuple[tuple[str, float], ...]

    def __init__(self, members: Mapping[str, float] | Sequence[str], /) -> None:
        if not isinstance(members, Mapping | list | tuple) or not members:
            raise ConfigurationError(
                f'A Pool takes its members as {{"eu:model": 2, "us:model": 1}} or as a list, not {members!r}.'
            )
        pairs = tuple(members.items() if isinstance(members, Mapping) else ((name, 1) for name in members))
        problems = []
        for name, weight in pairs:
            if not isinstance(name, str) or not name.strip():
                problems.append(f'A member must be "provider:model" or an alias, not {name!r}.')
            elif problem := number_problem(f"The weight of {name!r}", weight):
                problems.append(problem)
        if problems:
            raise mistakes("The Pool", problems)
        object.__setattr__(self, "_members", pairs)

    def __repr__(self) -> str:
        return f"Pool({dict(self._members)!r})"


Models: TypeAlias = str | Pool | Sequence[str | Pool]  # a list is tried in order


def as_list(models: Models) -> tuple[str | Pool, ...]:
    return (models,) if isinstance(models, str | Pool) else tuple(models)

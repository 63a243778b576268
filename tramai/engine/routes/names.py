"""From the `model` and `provider` settings to names of providers and models, through aliases and pools."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tramai.core.checks import suggest
from tramai.core.errors import ConfigurationError
from tramai.core.pool import Models, Pool, as_list

NAME_A_MODEL = 'Pass model="provider:model" to the engine, to @ai_service or to @operation.'

Name = tuple[str, str]  # of a provider and a model; an empty model is the provider's default
Wanted = Name | dict[Name, float]  # a route, or a pool's weights


class Names(NamedTuple):
    """With `only`, the engine has that one provider, and a name is a model as it is written."""

    providers: Sequence[str]
    aliases: Mapping[str, Models]
    only: str | None = None

    def wanted(self, model: Models | None, provider: str | None = None) -> list[Wanted]:
        names = ("",) if model is None else as_list(model)
        if provider is not None:
            if len(names) > 1 or not isinstance(names[0], str):
                raise ConfigurationError(
                    "`provider` takes one model, with no fallback. Drop it, or name one model."
                )
            return [(provider if self.only is None else self.only, names[0])]
        if self.only is not None or model is not None:
            return list(self._expand(names, ()))
        if "local" in self.providers:
            return [("local", "")]
        raise ConfigurationError(f"No model is named. {NAME_A_MODEL}")

    def problems(self, model: Models, provider: str | None) -> Iterator[str]:
        """What is wrong with the names alone, before any provider is set up."""
        for entry in as_list(model) if provider is None else [model]:
            try:
                for each in self.wanted(entry, provider):
                    for name, _ in each if isinstance(each, dict) else [each]:
                        self.check_provider(name)
            except ConfigurationError as error:
                yield str(error)

    def check_provider(self, name: str) -> None:
        if name not in self.providers and name != self.only:
            raise ConfigurationError(f"There is no provider {name!r}. {suggest(name, self.providers)}")

    def _expand(self, names: Sequence[str | Pool], within: tuple[str, ...]) -> Iterator[Wanted]:
        for name in names:
            if isinstance(name, Pool):
                yield self._weights(name, within)
            elif self.only is not None:
                yield self.only, name
            elif name in self.aliases and name not in within:
                yield from self._expand(as_list(self.aliases[name]), (*within, name))
            elif ":" in name or name == "local":
                provider, _, model = name.partition(":")
                yield provider, model
            elif name in within:
                raise ConfigurationError(
                    f"The alias {name!r} leads back to itself. End it at a provider:model."
                )
            else:
                aliases = f" {suggest(name, self.aliases)}" if self.aliases else ""
                raise ConfigurationError(
                    f'The model {name!r} is no alias and names no provider. Write "provider:{name}", '
                    f"where the provider is one of: {', '.join(self.providers)}.{aliases}"
                )

    def _weights(self, pool: Pool, within: tuple[str, ...]) -> dict[Name, float]:
        weights: dict[Name, float] = {}
        for member, weight in pool._members:
            names = list(self._expand([member], within))
            if len(names) != 1 or isinstance(name := names[0], dict):
                raise ConfigurationError(
                    f"A member of a pool is one route, but the alias {member!r} stands for several. "
                    "Name them in the pool, or put the alias after it as a fallback."
                )
            weights[name] = weights.get(name, 0) + weight
        return weights

"""Names for providers and for lists of models."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from tramai.core.checks import mistakes
from tramai.core.pool import Models, as_list
from tramai.core.protocols.provider import Provider
from tramai.service.settings import is_models


@dataclass(frozen=True, slots=True)
class ProviderRegistry:
    """Names for providers, and for lists of models.

        ProviderRegistry({"eu": OpenAIProvider(base_url=url)}, {"smart": ["eu:large", "eu:small"]})

    Args:
        providers: By the prefix of "provider:model". No other prefix is then reached. Without them, the
            known prefixes are set up from the environment.
        models: Aliases, each for a model, a `Pool`, or a list of fallbacks.

    Raises:
        ConfigurationError: One, with every name, provider or alias that is not valid.
    """

    providers: Mapping[str, Provider] | None = None
    models: Mapping[str, Models] = field(default_factory=dict)

    def __post_init__(self) -> None:
        problems = []
        for name, provider in (self.providers or {}).items():
            if not name or ":" in name:
                problems.append(f"{name!r} cannot name a provider. Use a name with no colon.")
            if not is_provider(provider):
                problems.append(
                    f"{name!r} is not a provider. Pass an instance with `async complete(request)`."
                )
        for alias, models in self.models.items():
            if not is_models(models):
                problems.append(f'The alias {alias!r} must be "provider:model", a Pool, or a list of them.')
        if problems:
            raise mistakes("The ProviderRegistry", problems)
        if self.providers is not None:
            object.__setattr__(self, "providers", MappingProxyType(dict(self.providers)))
        aliases = {alias: as_list(models) for alias, models in self.models.items()}
        object.__setattr__(self, "models", MappingProxyType(aliases))


def is_provider(value: object) -> bool:
    return not isinstance(value, type) and callable(getattr(value, "complete", None))

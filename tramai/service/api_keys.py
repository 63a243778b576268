"""The option `api_keys`: a tenant's own keys, in a form that no log or traceback shows."""

from collections.abc import Mapping
from typing import Literal, NoReturn

from tramai.core.errors import ConfigurationError


class ApiKeys:
    """`by_provider` has a key, or `True` for the provider's own, under each provider's name."""

    __slots__ = ("by_provider",)

    def __init__(self, given: Mapping[str, str | Literal[True]]) -> None:
        self.by_provider = dict(given)

    def __repr__(self) -> str:
        return f"<api_keys for {len(self.by_provider)} provider(s)>"

    def __reduce__(self) -> NoReturn:
        raise ConfigurationError("api_keys are never stored, so they cannot be pickled or copied.")


def api_keys_problem(name: str, value: object) -> str | None:
    """What is wrong with the option. Nothing of it is quoted, since a key may stand in the wrong place."""
    if isinstance(value, ApiKeys):
        return None
    if not isinstance(value, Mapping) or not all(isinstance(provider, str) for provider in value):
        return f'{name} must be a dictionary by provider name, such as {{"openai": key}}.'
    if not all(key is True or (isinstance(key, str) and key.strip()) for key in value.values()):
        return (
            f"Each value of {name} must be a key, or True to allow the provider's own. "
            "For a tenant who has no key, leave that provider out."
        )
    return None

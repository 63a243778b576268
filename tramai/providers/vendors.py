"""The providers that a model name's prefix, or a settings file's `kind`, sets up."""

from collections.abc import Callable, Mapping
from functools import partial

from tramai.core.errors import ConfigurationError
from tramai.core.protocols.provider import Provider
from tramai.providers.base import HttpProvider
from tramai.providers.bedrock import BedrockProvider
from tramai.providers.catalog import BY_PREFIX_ONLY, HOSTED, OLLAMA
from tramai.providers.google import GoogleProvider
from tramai.providers.hosted import AnthropicProvider
from tramai.providers.local import LocalProvider

# Each takes the keywords of its provider's class.
MAKERS: Mapping[str, Callable[..., Provider]] = {
    **{vendor.name: partial(HttpProvider, vendor) for vendor in (*HOSTED, OLLAMA, *BY_PREFIX_ONLY)},
    "anthropic": AnthropicProvider,
    "google": GoogleProvider,
    "bedrock": BedrockProvider,
    "local": LocalProvider,
}
PREFIXES = tuple(MAKERS)


def from_environment(prefix: str) -> Provider:
    """The provider for `prefix`. A missing key is reported by its `check`, a bad address at once."""
    if prefix not in MAKERS:
        raise ConfigurationError(f"There is no provider {prefix!r}. Use one of: {', '.join(PREFIXES)}.")
    return MAKERS[prefix]()

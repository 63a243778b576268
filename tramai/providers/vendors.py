"""The providers that a model name's prefix, or a settings file's `kind`, sets up."""

from collections.abc import Callable
from functools import partial

from tramai import providers
from tramai.core.errors import ConfigurationError
from tramai.core.protocols.provider import Provider
from tramai.providers.base import HttpProvider
from tramai.providers.catalog import BY_PREFIX_ONLY, HOSTED, OLLAMA

_ROWS = {vendor.name: vendor for vendor in (*HOSTED, OLLAMA, *BY_PREFIX_ONLY)}
# By name, since the package imports these only when they are used.
_CLASSES = {
    "anthropic": "AnthropicProvider",
    "google": "GoogleProvider",
    "bedrock": "BedrockProvider",
    "local": "LocalProvider",
}

PREFIXES = (*_ROWS, *_CLASSES)


def maker(prefix: str) -> Callable[..., Provider]:
    """What makes the provider for `prefix`, from the keywords of its class."""
    if prefix not in PREFIXES:
        raise ConfigurationError(f"There is no provider {prefix!r}. Use one of: {', '.join(PREFIXES)}.")
    return partial(HttpProvider, _ROWS[prefix]) if prefix in _ROWS else getattr(providers, _CLASSES[prefix])


def from_environment(prefix: str) -> Provider:
    """The provider for `prefix`. A missing key is reported by its `check`, a bad address at once."""
    return maker(prefix)()

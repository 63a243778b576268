"""The providers that a model name's prefix sets up, with no registry."""

from tramai.core.errors import ConfigurationError
from tramai.core.protocols.provider import Provider
from tramai.providers.base import HttpProvider
from tramai.providers.catalog import ANTHROPIC, HOSTED, OLLAMA

_VENDORS = {vendor.name: vendor for vendor in (*HOSTED, ANTHROPIC, OLLAMA)}

PREFIXES = tuple(_VENDORS)


def from_environment(prefix: str) -> Provider:
    """The provider for `prefix`. A missing key is reported by its `check`, a bad address at once."""
    if prefix not in _VENDORS:
        raise ConfigurationError(f"There is no provider {prefix!r}. Use one of: {', '.join(PREFIXES)}.")
    return HttpProvider(_VENDORS[prefix])

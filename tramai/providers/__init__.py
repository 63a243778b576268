"""Providers: each sends one request to one kind of model server."""

from typing import TYPE_CHECKING

from tramai.core.lazy import exported_on_use
from tramai.core.protocols.provider import SchemaMode
from tramai.providers.hosted import AnthropicProvider, OllamaProvider, OpenAIProvider

if TYPE_CHECKING:
    from tramai.providers.bedrock import BedrockProvider
    from tramai.providers.google import GoogleProvider
    from tramai.providers.local import LocalProvider
else:
    __getattr__, __dir__ = exported_on_use(
        globals(),
        BedrockProvider="tramai.providers.bedrock",
        GoogleProvider="tramai.providers.google",
        LocalProvider="tramai.providers.local",
    )

__all__ = [
    "AnthropicProvider",
    "BedrockProvider",
    "GoogleProvider",
    "LocalProvider",
    "OllamaProvider",
    "OpenAIProvider",
    "SchemaMode",
]

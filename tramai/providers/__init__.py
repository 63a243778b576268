"""Providers: each sends one request to one kind of model server."""

from tramai.providers.bedrock import BedrockProvider
from tramai.providers.google import GoogleProvider
from tramai.providers.hosted import AnthropicProvider, OllamaProvider, OpenAIProvider
from tramai.providers.local import LocalProvider

__all__ = [
    "AnthropicProvider",
    "BedrockProvider",
    "GoogleProvider",
    "LocalProvider",
    "OllamaProvider",
    "OpenAIProvider",
]

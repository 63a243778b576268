"""Typed services over language models: a whole, valid answer, or an error that says why."""

from tramai.batches.batch import batch
from tramai.batches.job import BatchOutcome
from tramai.core.attachments import Document, Image
from tramai.core.errors import (
    AllowanceExceededError,
    CircuitOpenError,
    ConfigurationError,
    DeadlineExceededError,
    ProviderError,
    RefusalError,
    RoutesExhaustedError,
    StoreError,
    StructuredOutputError,
    TokenBudgetExceededError,
    ToolLoopError,
    TramaiError,
    TruncatedOutputError,
)
from tramai.core.messages import Message, ModelRequest, ModelResponse, ToolCall
from tramai.core.plugins import CallContext, Observation
from tramai.core.protocols.memory import ConversationId
from tramai.core.results import CallReport, Complete, Partial, Result, StreamChunk, StreamFailure, Token
from tramai.core.usage import Usage
from tramai.engine.engine import TramaiEngine
from tramai.engine.proxy import with_options
from tramai.engine.routes.registry import ProviderRegistry
from tramai.engine.streams.stream import Stream
from tramai.redaction.redactor import Redactor
from tramai.resilience.allowance import Allowance
from tramai.resilience.breaker import CircuitBreaker
from tramai.resilience.budget import TokenBudget
from tramai.resilience.cache import InMemoryResponseCache
from tramai.resilience.prices import Price
from tramai.resilience.retry import RetryPolicy
from tramai.resilience.sqlite_cache import SqliteResponseCache
from tramai.service.decorators import ai_service, operation
from tramai.service.options import call_options
from tramai.tools.definition import SideEffect, ToolContext, ToolError, tool

__all__ = [
    "Allowance",
    "AllowanceExceededError",
    "BatchOutcome",
    "CallContext",
    "CallReport",
    "CircuitBreaker",
    "CircuitOpenError",
    "Complete",
    "ConfigurationError",
    "ConversationId",
    "DeadlineExceededError",
    "Document",
    "Image",
    "InMemoryResponseCache",
    "Message",
    "ModelRequest",
    "ModelResponse",
    "Observation",
    "Partial",
    "Price",
    "ProviderError",
    "ProviderRegistry",
    "Redactor",
    "RefusalError",
    "Result",
    "RetryPolicy",
    "RoutesExhaustedError",
    "SideEffect",
    "SqliteResponseCache",
    "StoreError",
    "Stream",
    "StreamChunk",
    "StreamFailure",
    "StructuredOutputError",
    "Token",
    "TokenBudget",
    "TokenBudgetExceededError",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolLoopError",
    "TramaiEngine",
    "TramaiError",
    "TruncatedOutputError",
    "Usage",
    "ai_service",
    "batch",
    "call_options",
    "operation",
    "tool",
    "with_options",
]

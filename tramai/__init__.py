"""Typed services over language models: a whole, valid answer, or an error that says why."""

from typing import TYPE_CHECKING

from tramai.core.attachments import Document, Image
from tramai.core.call_events import CallEvent, CallFinished, Reasoning, Retracted, ToolFinished, ToolStarted
from tramai.core.cases import Case
from tramai.core.embeddings import Embedding
from tramai.core.errors import (
    AllowanceExceededError,
    ApprovalRequired,
    CircuitOpenError,
    ConfigurationError,
    ContextWindowError,
    DeadlineExceededError,
    ProviderError,
    RefusalError,
    Reject,
    RoutesExhaustedError,
    StoreError,
    StructuredOutputError,
    TokenBudgetExceededError,
    ToolLoopError,
    TramaiError,
    TruncatedOutputError,
    UnsureError,
)
from tramai.core.lazy import exported_on_use
from tramai.core.marks import History, Private
from tramai.core.messages import Citation, Message, ModelRequest, ModelResponse, ToolCall, ToolSpec
from tramai.core.plugins import CallContext, Observation, Observer, ResponseCache
from tramai.core.pool import Pool
from tramai.core.protocols.memory import ChatMemory, ConversationId
from tramai.core.protocols.provider import Provider
from tramai.core.results import CallReport, Complete, Partial, Result, StreamChunk, StreamFailure, Token
from tramai.core.usage import Usage
from tramai.engine.engine import TramaiEngine
from tramai.engine.proxy import with_options
from tramai.engine.routes.registry import ProviderRegistry
from tramai.engine.streams.stream import Stream
from tramai.resilience.breaker import CircuitBreaker
from tramai.resilience.budget import TokenBudget
from tramai.resilience.cache import InMemoryResponseCache
from tramai.resilience.prices import Price
from tramai.resilience.retry import RetryPolicy
from tramai.service.decorators import ai_service, operation
from tramai.service.inputs.quoted import Quoted
from tramai.service.options import call_options
from tramai.tools.definition import SideEffect, ToolContext, ToolError, tool

if TYPE_CHECKING:
    from tramai.batches.batch import batch
    from tramai.batches.job import BatchOutcome
    from tramai.engine.resuming import resume
    from tramai.redaction.redactor import Redactor
    from tramai.resilience.allowance import Allowance
    from tramai.resilience.sqlite_cache import SqliteResponseCache
    from tramai.service.inputs.openai_messages import from_openai, to_openai
else:
    __getattr__, __dir__ = exported_on_use(
        globals(),
        batch="tramai.batches.batch",
        BatchOutcome="tramai.batches.job",
        Redactor="tramai.redaction.redactor",
        Allowance="tramai.resilience.allowance",
        SqliteResponseCache="tramai.resilience.sqlite_cache",
        resume="tramai.engine.resuming",
        from_openai="tramai.service.inputs.openai_messages",
        to_openai="tramai.service.inputs.openai_messages",
    )

__all__ = [
    "Allowance",
    "AllowanceExceededError",
    "ApprovalRequired",
    "BatchOutcome",
    "CallContext",
    "CallEvent",
    "CallFinished",
    "CallReport",
    "Case",
    "ChatMemory",
    "CircuitBreaker",
    "CircuitOpenError",
    "Citation",
    "Complete",
    "ConfigurationError",
    "ContextWindowError",
    "ConversationId",
    "DeadlineExceededError",
    "Document",
    "Embedding",
    "History",
    "Image",
    "InMemoryResponseCache",
    "Message",
    "ModelRequest",
    "ModelResponse",
    "Observation",
    "Observer",
    "Partial",
    "Pool",
    "Price",
    "Private",
    "Provider",
    "ProviderError",
    "ProviderRegistry",
    "Quoted",
    "Reasoning",
    "Redactor",
    "RefusalError",
    "Reject",
    "ResponseCache",
    "Result",
    "Retracted",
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
    "ToolFinished",
    "ToolLoopError",
    "ToolSpec",
    "ToolStarted",
    "TramaiEngine",
    "TramaiError",
    "TruncatedOutputError",
    "UnsureError",
    "Usage",
    "ai_service",
    "batch",
    "call_options",
    "from_openai",
    "operation",
    "resume",
    "to_openai",
    "tool",
    "with_options",
]

"""Log lines: structlog over the standard `logging`, silent until the application turns that on."""

import logging
import traceback
from collections.abc import Sequence
from typing import Any

from tramai.core.messages import Message
from tramai.core.plugins import CallContext
from tramai.core.results import CallReport

LOGGER = logging.getLogger("tramai")
_NULL = logging.NullHandler()
LOGGER.addHandler(_NULL)
PROMPTS = logging.getLogger("tramai.prompts")


def wants(level: int) -> bool:
    """True if a line at `level` reaches a handler, so that nobody pays for lines that go nowhere."""
    return LOGGER.isEnabledFor(level) and (
        bool(logging.root.handlers) or LOGGER.handlers not in ([], [_NULL])
    )


def wants_prompts() -> bool:
    # Only this logger's own level counts: DEBUG on the root must not put prompts into logs.
    return PROMPTS.level == logging.DEBUG


def log(level: int, event: str, *, logger: logging.Logger = LOGGER, **fields: Any) -> None:
    import structlog

    # An application that sends structlog through `logging` gets our lines in its own format.
    shared = isinstance(structlog.get_config()["logger_factory"], structlog.stdlib.LoggerFactory)
    own: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.LogfmtRenderer(key_order=["event"], bool_as_flag=False),
    ]
    bound = structlog.wrap_logger(logger, None if shared else own, structlog.stdlib.BoundLogger)
    bound.log(level, event, **fields)


def log_call(level: int, context: CallContext, report: CallReport) -> None:
    # An error's text may quote the prompt or the reply, so only its type and status are logged.
    fields: dict[str, Any] = {
        "service": context.service,
        "method": context.method,
        "call_id": context.call_id,
        "namespace": context.namespace,
        "route": report.route,
        "attempts": report.attempts,
        "input_tokens": report.usage.input_tokens,
        "output_tokens": report.usage.output_tokens,
        "duration": round(report.duration, 4),
        "cached": report.cached,
        "error": None if report.error is None else type(report.error).__name__,
        "status": getattr(report.error, "status", None),
    }
    log(level, "tramai.call", **{name: value for name, value in fields.items() if value is not None})


def log_exchange(context: CallContext, messages: Sequence[Message], reply: str) -> None:
    sent = [f"{message.role}: {message.content}" for message in messages]
    log(logging.DEBUG, "tramai.exchange", logger=PROMPTS, call_id=context.call_id, messages=sent, reply=reply)


def log_failed_hook(hook: str, error: BaseException) -> None:
    if wants(logging.ERROR):
        # Without the chain: it holds the call's own error, whose text may quote the prompt.
        trace = "".join(traceback.format_exception(error, chain=False))
        log(logging.ERROR, "tramai.observer_failed", hook=hook, exception=trace)

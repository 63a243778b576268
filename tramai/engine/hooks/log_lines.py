"""What the log says of a call."""

import traceback
from collections.abc import Sequence
from typing import Any

from tramai.core import logs
from tramai.core.messages import Message
from tramai.core.plugins import CallContext
from tramai.core.results import CallReport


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
    logs.log(level, "tramai.call", **{name: value for name, value in fields.items() if value is not None})


def log_exchange(context: CallContext, messages: Sequence[Message], reply: str) -> None:
    sent = [f"{message.role}: {message.content}" for message in messages]
    logs.log(
        logs.DEBUG,
        "tramai.exchange",
        logger="tramai.prompts",
        call_id=context.call_id,
        messages=sent,
        reply=reply,
    )


def log_failed_hook(hook: str, error: BaseException) -> None:
    if logs.wants(logs.ERROR):
        # Without the chain: it holds the call's own error, whose text may quote the prompt.
        trace = "".join(traceback.format_exception(error, chain=False))
        logs.log(logs.ERROR, "tramai.observer_failed", hook=hook, exception=trace)

"""Reads the headers in which OpenAI, Anthropic and those who copy them say what is left of a rate limit."""

import re
import time
from datetime import datetime
from typing import Any

from tramai.core.protocols.headroom import HEADROOM_LISTENER, LimitLeft

# The header with what is left, the one with the time of its reset, and whether it counts tokens.
_LIMITS = [
    (remaining.format(kind).encode(), reset.format(kind).encode(), kind != "requests")
    for remaining, reset, kinds in (
        ("x-ratelimit-remaining-{}", "x-ratelimit-reset-{}", ("requests", "tokens")),
        ("anthropic-ratelimit-{}-remaining", "anthropic-ratelimit-{}-reset", ("requests", "tokens")),
    )
    for kind in kinds
]
_DURATION = re.compile(r"(?:(\d+)h)?(?:(\d+)m)?(?:([\d.]+)(?:s|$))?(?:([\d.]+)ms)?")  # such as 2m59.56s
_SHORTEST_NAME = min(len(reset) for _, reset, _ in _LIMITS)
_AMOUNT = re.compile(rb"\d{1,18}")  # Azure writes -1 for "unknown"


def report_headroom(headers: Any) -> None:
    """Pass on what a reply's `httpx.Headers` say, if a pool is listening."""
    if (listener := HEADROOM_LISTENER.get()) is None:
        return
    found = {name.lower(): value for name, value in headers.raw if len(name) >= _SHORTEST_NAME}
    if not found:
        return
    limits = [
        LimitLeft(int(found[remaining]), is_tokens, _seconds(found.get(reset, b"").decode("latin-1")))
        for remaining, reset, is_tokens in _LIMITS
        if remaining in found and _AMOUNT.fullmatch(found[remaining])
    ]
    if limits:
        listener(limits)


def _seconds(text: str) -> float | None:
    """How long until a reset, which is written as a duration or as a time."""
    try:
        if text and (duration := _DURATION.fullmatch(text)):
            hours, minutes, seconds, milliseconds = (float(part or 0) for part in duration.groups())
            return hours * 3600 + minutes * 60 + seconds + milliseconds / 1000
        return datetime.fromisoformat(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None

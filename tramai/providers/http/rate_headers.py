"""Reads the headers in which OpenAI, Anthropic and those who copy them say what is left of a rate limit."""

import re
import time
from collections.abc import Mapping
from datetime import datetime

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
_AMOUNT = re.compile(rb"\d{1,18}")  # Azure writes -1 for "unknown"


def report_headroom(headers: Mapping[bytes, bytes]) -> None:
    """Pass on what a reply's headers say, if a pool is listening."""
    if (listener := HEADROOM_LISTENER.get()) is None:
        return
    limits = [
        LimitLeft(int(headers[remaining]), is_tokens, _seconds(headers.get(reset, b"").decode("latin-1")))
        for remaining, reset, is_tokens in _LIMITS
        if remaining in headers and _AMOUNT.fullmatch(headers[remaining])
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

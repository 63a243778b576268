"""Turns what servers say about a failure into a `ProviderError`."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from pydantic_core import from_json, to_json

from tramai.core.errors import ProviderError
from tramai.core.usage import Usage

PROXY_HINT = "Check HTTPS_PROXY or HTTP_PROXY and its password, or list the host in NO_PROXY."

_NO_QUOTA_CODES = frozenset(
    {
        "insufficient_quota",
        "credit_balance_exhausted",
        "billing_hard_limit_reached",
        "billing_error",
        "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded",
        "organization_usage_limit_exceeded",
        "enforced_spend_limit_reached",
    }
)
# Anthropic reports these as a plain 400.
_NO_QUOTA_TEXT = re.compile(r"credit balance is too low|reached your specified (workspace )?API usage limits")
# The model wrote something malformed, and may not do so again.
_BAD_SAMPLE_CODES = frozenset({"tool_use_failed", "json_validate_failed", "output_parse_failed"})
_STATUS_OF_CODE = {"rate_limit_error": 429, "rate_limit_exceeded": 429, "overloaded_error": 529}
_PERMANENT_CODE = re.compile(
    "invalid|validation|unsupported|authentication|permission|not_found|too_large|context_length"
    "|policy|content_filter|image|mismatch"
)


def unreadable(what: str, body: bytes = b"") -> ProviderError:
    """A 200 that holds no answer."""
    return ProviderError(f"{what}: {body.decode(errors='replace')}" if body else f"{what}.", retryable=True)


def from_status(status: int, headers: Mapping[str, str], body: bytes, not_found_hint: str) -> ProviderError:
    try:
        message, codes, _ = _describe(from_json(body))
    except ValueError:
        message, codes = body.decode(errors="replace").strip(), []
    if 300 <= status < 400:
        message = "Redirects are not followed, as they would carry the key along. Correct the base URL."
    elif status == 404:
        message = f"{message} {not_found_hint}"
    elif status == 407:
        message = f"The proxy refused the request. {PROXY_HINT}"
    retryable = True if _BAD_SAMPLE_CODES.intersection(codes) else None
    return ProviderError(
        f"HTTP {status}: {message.strip() or 'no explanation was given.'}",
        status=status,
        retryable={"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable),
        retry_after=retry_after(headers),
        out_of_quota=_is_out_of_quota(status, message, codes),
    )


def from_payload(payload: Any, usage: Usage | None = None) -> ProviderError:
    """An error inside a 200. It is transient unless its code says otherwise."""
    message, codes, status = _describe(payload)
    status = status or next((_STATUS_OF_CODE[code] for code in codes if code in _STATUS_OF_CODE), None)
    retryable = None if status else not any(map(_PERMANENT_CODE.search, codes))
    error = ProviderError(
        f"The server reported an error: {message}",
        status=status,
        retryable=True if _BAD_SAMPLE_CODES.intersection(codes) else retryable,
        out_of_quota=_is_out_of_quota(status, message, codes),
        usage=usage,
    )
    error._was_accepted = False  # unless a stream had output before it
    return error


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that the server asks to wait."""
    for name, unit in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) / unit
        except ValueError:
            continue
        if 0 <= seconds < math.inf:
            return seconds
    until = _timestamp(headers.get("retry-after", ""))
    # Measured on the server's clock where it is given, since ours may differ.
    return None if until is None else max(0.0, until - (_timestamp(headers.get("date", "")) or time.time()))


def _timestamp(date: str) -> float | None:
    try:
        parts = parsedate_tz(date)
        return None if parts is None else float(mktime_tz(parts))
    except (ValueError, OverflowError):
        return None


def _is_out_of_quota(status: int | None, message: str, codes: list[str]) -> bool:
    return status == 402 or bool(_NO_QUOTA_CODES.intersection(codes) or _NO_QUOTA_TEXT.search(message))


def _describe(error: Any) -> tuple[str, list[str], int | None]:
    """An error's message, its codes, and the HTTP status that it names, however it is wrapped."""
    if isinstance(error, list) and error:
        return _describe(error[0])
    if not isinstance(error, dict):
        return (error if isinstance(error, str) else to_json(error).decode()), [], None
    inner, details, metadata = error.get("error"), error.get("details"), error.get("metadata")
    if inner and isinstance(inner, dict):
        return _describe(inner)

    fields = [error.get(name) for name in ("code", "type", "status", "status_code")]
    if isinstance(details, dict):
        fields.append(details.get("error_code"))
    words = [str(field).lower() for field in fields if isinstance(field, str | int)]
    status = next((int(word) for word in words if re.fullmatch("[45][0-9][0-9]", word)), None)
    codes = list(dict.fromkeys(word for word in words if word not in ("", "error") and not word.isdigit()))

    said = error.get("message") or inner or error.get("detail") or error
    message = said if isinstance(said, str) else to_json(said).decode()
    if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter: what the vendor behind it said
        message = f"{message}: {metadata['raw']}"
    return (f"{message} ({', '.join(codes)})" if codes else message), codes, status

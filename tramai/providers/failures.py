"""Turns what servers say about a failure into a `ProviderError`."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from tramai.core.errors import ContextWindowError, FilterError, ProviderError
from tramai.core.usage import Usage

PROXY_HINT = "Check HTTPS_PROXY or HTTP_PROXY and its password, or list the host in NO_PROXY."

_MAX_PAGE = 500  # characters of a 404's body, so that the hint after it is not cut off
_DAILY_QUOTA = "daily_quota"
_NO_QUOTA_CODES = frozenset(
    {
        "insufficient_quota",
        "credit_balance_exhausted",
        "billing_hard_limit_reached",
        "billing_error",
        _DAILY_QUOTA,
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
_FILTER_CODE = re.compile("content_?(filter|policy)|policy_?violation|bio_policy|cyber_policy|moderation")
_BAD_KEY = re.compile(r"security token included in the request is (invalid|expired)")  # at AWS
_FILTER_TEXT = re.compile("blocked by (our )?content filter|flagged as potentially violating")
_FULL_CONTEXT = re.compile(
    "context_length_exceeded|exceed_context_size|maximum context length|reduce the length of the messages"
    "|exceeded max context length|(prompt|input) is too long|input token count|number of tokens allowed"
    "|input tokens exceeded|exceeds? (the )?(available |model's )?context (size|window|limit|length)"
    "|maximum (prompt|model) length"
)


class _Said(NamedTuple):
    """What an error's body says, however it is wrapped."""

    message: str
    codes: Sequence[str] = ()
    status: int | None = None
    wait: float | None = None


def unreadable(what: str, body: bytes = b"") -> ProviderError:
    """A 200 that holds no answer."""
    return ProviderError(f"{what}: {body.decode(errors='replace')}" if body else f"{what}.", retryable=True)


def from_status(status: int, headers: Mapping[str, str], body: bytes, not_found_hint: str) -> ProviderError:
    try:
        said = _describe(from_json(body))
    except ValueError:
        said = _Said(body.decode(errors="replace").strip())
    message = said.message
    if 300 <= status < 400:
        message = "Redirects are not followed, as they would carry the key along. Correct the base URL."
    elif status == 404:
        message = f"{message[:_MAX_PAGE]} {not_found_hint}"
    elif status == 407:
        message = f"The proxy refused the request. {PROXY_HINT}"
    hint = retry_after(headers)
    return _error(
        f"HTTP {status}: {message.strip() or 'no explanation was given.'}",
        said._replace(status=status, wait=said.wait if hint is None else hint),
        retryable={"true": True, "false": False}.get(headers.get("x-should-retry", "")),
    )


def from_payload(payload: Any, usage: Usage | None = None) -> ProviderError:
    """An error inside a 200. It is transient unless its code says otherwise."""
    said = _describe(payload)
    status = said.status or next((_STATUS_OF_CODE[c] for c in said.codes if c in _STATUS_OF_CODE), None)
    error = _error(f"The server reported an error: {said.message}", said._replace(status=status), None)
    error.usage, error._was_accepted = usage, False  # unless a stream had output before it
    return error


def _error(message: str, said: _Said, retryable: bool | None) -> ProviderError:
    status, codes, text = said.status, said.codes, said.message.lower()
    # One request is above a whole minute's limit. No wait helps, and smaller ones still pass.
    is_too_large = status in (413, 429) and "request too large for" in text
    kind = ProviderError
    if (any(map(_FILTER_CODE.search, codes)) or _FILTER_TEXT.search(text)) and (status or 0) < 500:
        kind = FilterError
    elif status not in (401, 402, 429) and not is_too_large and _FULL_CONTEXT.search(text):
        kind = ContextWindowError
    if is_too_large or kind is not ProviderError:
        retryable = False
    elif retryable is None and _BAD_SAMPLE_CODES.intersection(codes):
        retryable = True
    elif retryable is None and status is None:
        retryable = not any(map(_PERMANENT_CODE.search, codes))
    out_of_quota = _is_out_of_quota(status, said.message, codes)
    error = kind(
        message, status=status, retryable=retryable, retry_after=said.wait, out_of_quota=out_of_quota
    )
    if is_too_large:
        error._suits_another_route = True
    if _BAD_KEY.search(text) or "api_key_invalid" in codes:
        error._is_bad_key = True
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


def _is_out_of_quota(status: int | None, message: str, codes: Sequence[str]) -> bool:
    return status == 402 or bool(_NO_QUOTA_CODES.intersection(codes) or _NO_QUOTA_TEXT.search(message))


def _describe(error: Any) -> _Said:
    if isinstance(error, list) and error:
        return _describe(error[0])
    if not isinstance(error, dict):
        return _Said(error if isinstance(error, str) else to_json(error).decode())
    inner, details, metadata = error.get("error"), error.get("details"), error.get("metadata")
    if inner and isinstance(inner, dict):
        return _describe(inner)

    fields = [error.get(name) for name in ("code", "type", "status", "status_code")]
    if isinstance(details, dict):
        fields.append(details.get("error_code"))
    # Gemini's details are a list, with the quota that was passed and the time to wait.
    notes = [each for each in details if isinstance(each, dict)] if isinstance(details, list) else []
    if any("PerDay" in str(note.get("violations")) for note in notes):
        fields.append(_DAILY_QUOTA)
    fields += [note["reason"] for note in notes if note.get("reason") == "API_KEY_INVALID"]
    delays = (re.fullmatch(r"(\d{1,9}(\.\d+)?)s", str(note.get("retryDelay"))) for note in notes)
    wait = next((float(delay[1]) for delay in delays if delay), None)
    metadata = metadata if isinstance(metadata, dict) else {}  # OpenRouter's
    if metadata.get("reasons") or metadata.get("flagged_input"):
        fields.append("moderation")
    words = [str(field).lower() for field in fields if isinstance(field, str | int)]
    status = next((int(word) for word in words if re.fullmatch("[45][0-9][0-9]", word)), None)
    codes = list(dict.fromkeys(word for word in words if word not in ("", "error") and not word.isdigit()))

    said = error.get("message") or inner or error.get("detail") or error
    if isinstance(said, list):  # FastAPI's errors echo the request, which would hide what they complain of.
        said = [{k: v for k, v in e.items() if k != "input"} if isinstance(e, dict) else e for e in said]
    message = said if isinstance(said, str) else to_json(said).decode()
    for name in ("raw", "reasons"):  # what the vendor behind OpenRouter said, and why its filter refused
        if metadata.get(name):
            message = f"{message}: {metadata[name]}"
    if isinstance(param := error.get("param"), str) and param not in message:
        message = f"{message} [{param}]"
    return _Said(f"{message} ({', '.join(codes)})" if codes else message, codes, status, wait)

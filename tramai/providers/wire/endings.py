"""What the vendors' words for the end of a reply mean. A word that is not listed is an error."""

import re

from tramai.core.errors import ProviderError
from tramai.core.messages import CONTEXT_FULL, PAUSED, FinishReason
from tramai.core.usage import Usage

_WHOLE = frozenset({"", "stop", "end_turn", "stop_sequence", "eos", "eos_token"})
_CALLS = frozenset({"tool_calls", "tool_call", "tool_use", "function_call"})
_AT_THE_LIMIT = frozenset({"length", "max_tokens", "max_output_tokens", "continuation"})
_CUT_OTHERWISE = {
    CONTEXT_FULL: CONTEXT_FULL,
    "model_length": CONTEXT_FULL,
    PAUSED: PAUSED,
    **{word: word for word in ("compaction", "server_timeout")},  # Anthropic's other pauses
    **{word: word for word in ("max_messages", "steered", "reasoning_deadline_exceeded")},  # OpenAI's
}
_FILTERED = re.compile(
    "content_filter|refus|safety|sensitive|recitation|guardrail|prohibited|block|spii|model_armor"
    "|moderat|policy|toxic|escalation|pup_limited"
)


def finish_of(word: str | None, usage: Usage | None, has_calls: bool) -> tuple[FinishReason, str | None]:
    """A response's `finish_reason`, and its `finish_detail` where that reason says too little.

    Raises:
        ProviderError: The word is not known to mean a whole reply, or it promises a call that is missing.
    """
    reason = (word or "").partition(":")[0].lower()
    if reason in _WHOLE or (has_calls and reason in _CALLS):
        return "tool_calls" if has_calls else "stop", None
    if reason in _AT_THE_LIMIT:
        return "length", None
    if reason in _CUT_OTHERWISE:
        return "length", _CUT_OTHERWISE[reason]
    if _FILTERED.search(reason):
        return "refusal", None if reason == "refusal" else reason
    if reason in _CALLS:
        message = f"The reply ended for a tool call ({word!r}), but holds none."
    else:
        message = f"The server broke off the reply, or ended it in an unknown way ({word!r})."
    raise ProviderError(message, retryable=True, usage=usage)

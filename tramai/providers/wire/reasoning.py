"""Which models reason, and how each is told how much. A model that is not known here is asked anyway."""

import functools
import re

from tramai.core.messages import ModelRequest
from tramai.core.tokens import DEFAULT_OUTPUT_TOKENS
from tramai.providers.catalog import Vendor
from tramai.providers.wire.common import Json

# Thinking counts toward the output limit. Every Claude that thinks takes this much.
THINKING_OUTPUT_TOKENS = 32_000

_CANNOT_REASON = re.compile(
    r"gpt-?[34]|gpt-[\d.]+-chat|o1-(mini|preview)|llama-?[234]|gemma-?[123]|gemini-(1|2\.0)|claude-(2|3(?![-.]7))"
    r"|mistral-(large|nemo|7b)|ministral|mixtral|codestral|pixtral|qwen-?2|smollm2|phi-?3|grok-2|non-reasoning"
)
_DISTILLED = re.compile("r1|reasoning(?<!non-reasoning)|nemotron")  # made from a model that cannot reason
# By model: what it takes in place of a level that it lacks. The first match counts.
_NEAREST = (
    (r"gpt-5-pro", {"none": "high", "low": "high", "medium": "high"}),
    (r"gpt-[5-9][\d.]*-pro", {"none": "medium", "low": "medium"}),
    (r"codex|astra|gpt-(6\.[1-9]|[7-9])[\d.]*-sol|gpt-oss|(^|[/:])o\d", {"none": "low"}),
    (r"gpt-5(-|$)", {"none": "minimal"}),
    (r"gemini-(2\.5-pro|[3-9])", {"none": "low"}),
    (r"grok-3-mini", {"none": "low", "medium": "high"}),
    (r"grok", {"none": "low"}),
)
_NEAREST_AT = {
    "deepseek": (("", {"none": "low", "medium": "high"}),),
    "groq": ((r"qwen3(?!\.[89])", {"low": "default", "medium": "default", "high": "default"}),),
    "mistral": (("", {"low": "high", "medium": "high"}),),
}
_OPENAI_REASONER = re.compile(r"(ft:)?(o\d|gpt-[5-9](?![\d.]*-chat))")
_OFF_BY_DEFAULT = re.compile(r"gpt-5\.[1-4](?!.*(pro|codex))")
_CLAUDE = re.compile(r"claude-(?:([a-z]+)-)?(\d+)(?:[-.](\d)(?!\d))?")
_BUDGETS = {"low": 2048, "medium": 8192, "high": 24_000}
_LEAST_BUDGET = 1024


def effort(request: ModelRequest, vendor: Vendor) -> str | None:
    """The nearest level that the model takes, or `None` if nothing is to be sent."""
    if request.reasoning is None or not can_reason(request.model):
        return None
    rows = (*_NEAREST_AT.get(vendor.levels or vendor.name, ()), *_NEAREST)
    nearest = next((levels for pattern, levels in rows if re.search(pattern, request.model.lower())), {})
    return nearest.get(request.reasoning, request.reasoning)


def can_reason(model: str) -> bool:
    return not _CANNOT_REASON.search(model.lower()) or bool(_DISTILLED.search(model.lower()))


def openai_reasons(request: ModelRequest, vendor: Vendor) -> bool:
    """Whether this is an OpenAI model that will reason. It then refuses a temperature."""
    if not _OPENAI_REASONER.match(request.model):
        return False
    extra = request.extra_body or {}
    given = extra.get("reasoning")
    level = extra.get("reasoning_effort") or (isinstance(given, dict) and given.get("effort"))
    level = level or effort(request, vendor)
    return level != "none" if level else not _OFF_BY_DEFAULT.match(request.model)


def claude_output_tokens(request: ModelRequest) -> int:
    """The output limit, which Messages demands."""
    if request.max_tokens is not None:
        return request.max_tokens
    given = (request.extra_body or {}).get("thinking")
    thinking = given if isinstance(given, dict) else _thinking(request, THINKING_OUTPUT_TOKENS)[0]
    if isinstance(budget := thinking.get("budget_tokens"), int):
        return max(budget + DEFAULT_OUTPUT_TOKENS, THINKING_OUTPUT_TOKENS)
    thinks = thinking.get("type") != "disabled" if thinking else _claude(request.model)[1] >= (5, 0)
    return THINKING_OUTPUT_TOKENS if thinks else DEFAULT_OUTPUT_TOKENS


def claude_thinking(request: ModelRequest) -> tuple[Json, str | None]:
    """The field `thinking`, empty if it is not to be sent, and `output_config.effort`."""
    if request.reasoning is None and not request.show_reasoning:
        return {}, None
    thinking, level = _thinking(request, claude_output_tokens(request))
    return {} if "thinking" in (request.extra_body or ()) else thinking, level


def _thinking(request: ModelRequest, limit: int) -> tuple[Json, str | None]:
    level, (family, version) = request.reasoning, _claude(request.model)
    adaptive: Json = {"type": "adaptive"}
    # From Claude 4.7 on, the text of its thinking is empty unless it is asked for.
    if request.show_reasoning and version >= (4, 7):
        adaptive["display"] = "summarized"
    if level is None:
        return adaptive if request.show_reasoning and version >= (5, 0) else {}, None
    if not can_reason(request.model):
        return {}, None
    if level == "none":
        if family == "fable" or (family == "opus" and version >= (5, 5)):
            return adaptive, "low"
        return {"type": "between_tools" if family == "sonnet" and version >= (5, 5) else "disabled"}, None
    if not (0, 0) < version < (4, 6):
        return adaptive, level
    if limit <= _LEAST_BUDGET:  # The budget must be below the limit, which is never raised.
        return {}, None
    return {
        "type": "enabled",
        "budget_tokens": max(min(_BUDGETS[level], limit * 3 // 4), _LEAST_BUDGET),
    }, None


@functools.lru_cache(256)
def _claude(model: str) -> tuple[str, tuple[int, int]]:
    """A Claude model's family and version, in any cloud's spelling. Another model has version 0.0."""
    found = _CLAUDE.search(model)
    return (found[1] or "", (int(found[2]), int(found[3] or 0))) if found else ("", (0, 0))

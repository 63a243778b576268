"""Runs one tool, and words the outcome for the model."""

import asyncio
from collections.abc import Sequence
from enum import Enum
from typing import Any, Literal, NamedTuple

from tramai.concurrency.tasks import BackgroundTasks
from tramai.core import logs
from tramai.core.checks import a_type
from tramai.core.errors import ApprovalRequired, ConfigurationError
from tramai.core.messages import Attachment
from tramai.core.model_text import as_json, attachments_within, well_formed
from tramai.core.results import Result
from tramai.tools.definition import Tool, ToolContext, ToolError

MAX_RESULT = 100_000  # characters
CLEANUP = 5.0  # seconds that a cancelled tool gets to end

Verdict = Literal["ok", "unknown", "invalid", "refused", "error", "timeout", "too_large", "cancelled"]


class ToolOutcome(NamedTuple):
    """`text` is for the model. `exception` is for the log alone."""

    verdict: Verdict
    text: str
    exception: Exception | None = None
    attachments: Sequence[Attachment] = ()
    is_json: bool = False  # else the tool returned `text` itself
    value: Any = None  # as the tool returned it


class _NestedPauseError(ConfigurationError):
    """It passes through every tool that it is inside, since no model could correct it."""


def failure(error: Exception) -> ToolOutcome:
    if isinstance(error, ToolError):
        return ToolOutcome("error", well_formed(str(error)[:MAX_RESULT]) or "The tool failed.")
    return ToolOutcome("error", f"The tool failed with {type(error).__name__}.", error)


async def run_tool(
    tool: Tool, arguments: Any, context: ToolContext, abandoned: BackgroundTasks
) -> ToolOutcome:
    """A tool that goes on for `CLEANUP` seconds after it was cancelled is left in `abandoned`."""
    outcome = await _once(tool, arguments, context, abandoned)
    if tool.traits.idempotent and outcome.exception is not None:
        outcome = await _once(tool, arguments, context, abandoned)
    return outcome


async def _once(tool: Tool, arguments: Any, context: ToolContext, abandoned: BackgroundTasks) -> ToolOutcome:
    task = asyncio.ensure_future(tool.run(arguments, context))
    try:
        in_time, _ = await asyncio.wait([task], timeout=tool.traits.timeout)
    finally:
        if task.cancel():
            abandoned.add(task)
            await asyncio.wait([task], timeout=CLEANUP)
    if not in_time and (not task.done() or task.cancelled() or task.exception()):
        return ToolOutcome(
            "timeout", f"The tool timed out after {tool.traits.timeout:g} s. It may still take effect."
        )
    try:
        value = task.result()
    except Exception as error:
        if _is_pause(error):
            raise _NestedPauseError(
                f"A call inside the tool {tool.name!r} needs approval, and cannot pause there. "
                "Make that call after this one has ended, with the same conversation."
            ) from None
        return failure(error)
    return _success(tool.name, value.value if isinstance(value, Result) else value)


def _is_pause(error: Exception) -> bool:
    kinds = (ApprovalRequired, _NestedPauseError)
    return isinstance(error, kinds) or (
        isinstance(error, ExceptionGroup) and error.subgroup(kinds) is not None
    )


def _success(name: str, value: Any) -> ToolOutcome:
    parts = value if isinstance(value, list | tuple) else [value]
    attachments = tuple(attachments_within(value))
    if any(isinstance(each, Attachment) for each in parts):
        rest = [each for each in parts if not isinstance(each, Attachment)] or ["The result is attached."]
        value = rest[0] if len(rest) == 1 else rest
    try:
        if isinstance(value, Enum) and isinstance(value, str):
            value = value.value  # `str` would give its Python name
        text = well_formed(str(value)) if isinstance(value, str) else as_json(value)
    except ValueError:
        kind = a_type(type(value))
        logs.log(
            logs.ERROR,
            "tramai.tool_failed",
            tool=name,
            exception=f"Its result, {kind}, cannot be sent as JSON. Return text, lists, dictionaries, "
            "dataclasses or pydantic models.",
        )
        return ToolOutcome("error", f"The tool ran, but its result, {kind}, cannot be sent as JSON.")
    if len(text) > MAX_RESULT:
        return ToolOutcome(
            "too_large",
            f"The tool ran, but its result is too large: {len(text):,} of at most {MAX_RESULT:,} characters.",
        )
    return ToolOutcome("ok", text, attachments=attachments, is_json=not isinstance(value, str), value=value)

"""The file that `ReplayProvider` keeps."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from tramai.core.call_events import Reasoning
from tramai.core.errors import ContextWindowError, FilterError, ProviderError, StoreError
from tramai.core.messages import Message, ModelRequest, ModelResponse
from tramai.core.protocols.provider import SchemaMode
from tramai.core.usage import NO_BILL, Bill, Usage, bill_of, billed
from tramai.providers.secrets import Secrets

_FORMAT = "tramai-recording"
_VERSION = 1
_SECRET_FIELD = re.compile(r"key|token|secret|password|auth|credential|connection_string", re.IGNORECASE)


@dataclass
class Failure:
    """The arguments of a `ProviderError`."""

    message: str
    status: int | None = None
    retryable: bool = False
    retry_after: float | None = None
    out_of_quota: bool = False
    usage: Usage | None = None
    kind: Literal["context_window", "filter", "too_large"] | None = None

    @classmethod
    def of(cls, error: ProviderError) -> "Failure":
        failure = cls(
            str(error), error.status, error.retryable, error.retry_after, error.out_of_quota, error.usage
        )
        if isinstance(error, ContextWindowError | FilterError):
            failure.kind = "filter" if isinstance(error, FilterError) else "context_window"
        elif error._suits_another_route:
            failure.kind = "too_large"
        return failure

    def as_error(self) -> ProviderError:
        kind = {"context_window": ContextWindowError, "filter": FilterError}.get(
            self.kind or "", ProviderError
        )
        error = kind(**{name: value for name, value in vars(self).items() if name != "kind"})
        error._suits_another_route = self.kind == "too_large"
        return error


@dataclass
class Reply:
    """One with neither `response` nor `error` was given up before it ended."""

    pieces: list[str | Reasoning] | None = None
    response: ModelResponse | None = None
    error: Failure | None = None
    bill: Bill | None = None  # of the response's usage

    def keep(self, response: ModelResponse) -> None:
        self.response = replace(response, provider_data=None)
        if response.usage is not None and (bill := bill_of(response.usage)) is not NO_BILL:
            self.bill = bill

    def __post_init__(self) -> None:
        if self.bill is not None and self.response is not None and self.response.usage is not None:
            billed(self.response.usage, self.bill)


@dataclass
class Exchange:
    request: dict[str, Any]
    replies: list[Reply]


@dataclass
class Recording:
    provider: str
    default_model: str | None = None
    estimator: Literal[1, 2] = 1  # a key of `ESTIMATORS`
    # By model, and then by "with_tools" or "without_tools".
    schema_modes: dict[str, dict[str, SchemaMode | None]] = field(default_factory=dict)
    exchanges: list[Exchange] = field(default_factory=list)
    # False for a file of the first release, whose requests are matched by `is_reworded` too.
    checks_descriptions: bool = False


def load(path: Path) -> Recording:
    try:
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict) or data.get("format") != _FORMAT:
            raise ValueError(f'Its "format" is not "{_FORMAT}".')
        if data.get("version") != _VERSION:
            raise StoreError(
                f"The recording {path} has version {data.get('version')!r}, and this tramai reads version "
                f"{_VERSION}. Upgrade tramai."
            )
        return TypeAdapter(Recording).validate_python(data)
    except (OSError, ValueError, RecursionError) as error:
        raise StoreError(
            f"{path} cannot be read as a recording. Name another file, or delete it and record again. {error}"
        ) from None


def save(path: Path, recording: Recording, secrets: Secrets) -> int:
    """Replace the file in one step, and return its size."""
    data = TypeAdapter(Recording).dump_python(recording, exclude_defaults=True)
    text = secrets.hide_in_reply(as_text({"format": _FORMAT, "version": _VERSION, **data}))
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            size = draft.write_bytes(f"{text}\n".encode(errors="backslashreplace"))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"The recording {path} cannot be written: {error}") from None
    return size


def as_text(data: object) -> str:
    return json.dumps(data, indent=2, ensure_ascii=False)


def described(request: ModelRequest) -> dict[str, Any]:
    """What tells one request from another, as JSON data."""
    return _present(
        model=request.model,
        messages=[_message(message) for message in request.messages],
        temperature=request.temperature,
        max_tokens=request.max_tokens,
        tools=to_jsonable_python(list(request.tools)),
        output_schema=to_jsonable_python(request.output_schema, fallback=dict),
        reasoning=request.reasoning,
        prompt_cache=request.prompt_cache or None,
        extra_body=_masked(to_jsonable_python(request.extra_body, fallback=dict)),
    )


def _message(message: Message) -> dict[str, Any]:
    lines = message.content.splitlines(keepends=True)
    return _present(
        role=message.role,
        content=lines if len(lines) > 1 else message.content,  # so that a diff shows the line that changed
        attachments=[
            # A signed URL is a key too, so it is not kept.
            _present(
                name=each.name,
                media_type=each.media_type,
                sha256=hashlib.sha256(each.data or str(each.url).encode()).hexdigest(),
            )
            for each in message.attachments
        ],
        tool_calls=to_jsonable_python(list(message.tool_calls)),
        tool_call_id=message.tool_call_id,
        is_error=message.is_error or None,
    )


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, [])}


def _masked(value: Any, name: str = "") -> Any:
    if isinstance(value, Mapping):
        return {key: _masked(each, key) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(each, name) for each in value]
    return "[redacted]" if isinstance(value, str) and _SECRET_FIELD.search(name) else value

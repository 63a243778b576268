"""Sends a request again without a field that the server refused, and remembers that for the model.

Only what the answer can do without is given up: never `store`, an output limit, or a field of `extra_body`.
"""

import hashlib
import logging
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_core import to_json

from tramai.core import logs
from tramai.core.errors import ProviderError
from tramai.core.instructions import with_schema
from tramai.core.messages import ModelRequest
from tramai.providers.catalog import ALWAYS, Vendor
from tramai.providers.wire.common import Format
from tramai.providers.wire.responses_request import LEAST_OUTPUT_TOKENS

_MOST_REMEMBERED = 4096
# A value out of range is the caller's mistake, which should be seen.
_IN_RANGE = r"^(?!.*(maximum|minimum|less than|greater than|between|range|<=))"


class Draft(NamedTuple):
    """All that a request's path and body are made from."""

    request: ModelRequest
    vendor: Vendor
    wire: Format
    stream: bool


class Remedy(NamedTuple):
    name: str
    complaint: str  # a pattern for the server's message, in lower case
    apply: Callable[[Draft], Draft]
    scope: Callable[[ModelRequest], Hashable] = lambda _: None  # a refusal holds for requests with the same
    statuses: tuple[int, ...] = (400, 422)


def _setting(**values: Any) -> Callable[[Draft], Draft]:
    return lambda draft: draft._replace(request=replace(draft.request, **values))


def _habit(**values: Any) -> Callable[[Draft], Draft]:
    return lambda draft: draft._replace(vendor=replace(draft.vendor, **values))


def _without_stream_options(draft: Draft) -> Draft:
    fields = {name: value for name, value in draft.wire.stream_fields.items() if name != "stream_options"}
    return draft._replace(wire=replace(draft.wire, stream_fields=fields))


def _with_schema_in_prompt(draft: Draft) -> Draft:
    if (output := draft.request.output_schema) is not None and output.native:
        messages = with_schema(draft.request.messages, output.schema)
        draft = _setting(messages=messages, output_schema=replace(output, native=False))(draft)
    return _habit(json_object=False)(draft)


def _with_least_limit(draft: Draft) -> Draft:
    limit = draft.request.max_tokens
    return _setting(max_tokens=limit and max(limit, LEAST_OUTPUT_TOKENS))(draft)


def _schema(request: ModelRequest) -> Hashable:
    output = request.output_schema
    return output and hashlib.sha256(to_json(output.schema)).digest()


REMEDIES = (
    Remedy("stream_options", "stream_options|include_usage", _without_stream_options),
    Remedy(
        "temperature",
        f"{_IN_RANGE}.*temperature",
        _setting(temperature=None),
        lambda r: (r.temperature, r.reasoning),
    ),
    Remedy("max_tokens", "max_completion_tokens", _habit(models_with_completion_tokens=ALWAYS)),
    Remedy("max_completion_tokens", "max_completion_tokens", _habit(models_with_completion_tokens="(?!)")),
    Remedy("output limit", "tokens.*(below minimum|>= 16)", _with_least_limit),
    Remedy(
        "reasoning summary", r"summar|thinking.*display|include_?thoughts", _setting(show_reasoning=False)
    ),
    Remedy(
        "reasoning",
        r"reasoning(?!_content)|effort|thinking(?!`? blocks?)|chat_template_kwargs",
        _setting(reasoning=None, show_reasoning=False),
        lambda request: (request.reasoning, bool(request.tools)),
    ),
    Remedy(
        "prompt_cache",
        "cache_control|cache_?point|prompt caching",
        _setting(prompt_cache=False),
        statuses=(400, 403, 422),  # Bedrock denies access where a model has no cache
    ),
    Remedy(
        "schema",
        # What a server says of a tool's schema is no reason to give up the answer's.
        r"response_?format|output_?(config|format)|text\.?format|json[_ ]?(schema|object|mode)|grammar"
        r"|structured.?output|mime.?type|^(?!.*(function|tools?\b|input_schema)).*schema",
        _with_schema_in_prompt,
        lambda request: (_schema(request), bool(request.tools)),
    ),
)


class Refusals:
    """What one server has refused."""

    def __init__(self, remedies: Iterable[Remedy]) -> None:
        self._remedies = tuple(remedies)
        self._scopes: dict[tuple[str, str], set[Hashable]] = {}  # by model and remedy

    def avoided(self, draft: Draft) -> Draft:
        """`draft` without what its model has refused before."""
        request = draft.request
        for remedy in self._remedies if self._scopes else ():
            scopes = self._scopes.get((request.model, remedy.name))
            if scopes and remedy.scope(request) in scopes:
                draft = remedy.apply(draft)
        return draft

    def remedies_for(self, error: ProviderError) -> list[Remedy]:
        # A subclass says that the fault is in the prompt: it is too long, or a filter stopped it.
        if type(error) is not ProviderError or error.retryable:
            return []
        said = " ".join(str(error).lower().split())
        return [
            remedy
            for remedy in self._remedies
            if error.status in remedy.statuses and re.search(remedy.complaint, said)
        ]

    def remember(self, request: ModelRequest, remedy: Remedy) -> None:
        """To call once the server has taken the changed request, which shows that `remedy` was right."""
        scopes = self._scopes.setdefault((request.model, remedy.name), set())
        if len(scopes) >= _MOST_REMEMBERED:
            scopes.clear()
        scopes.add(remedy.scope(request))
        logs.log(logging.WARNING, "provider.field_refused", model=request.model, field=remedy.name)

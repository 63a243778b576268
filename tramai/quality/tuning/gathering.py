"""The cases as a tuned call would see them: through the interceptors, each once, and embedded."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from tramai.batches.progress import Progress, is_wanted
from tramai.core.errors import ConfigurationError, ContextWindowError, ProviderError
from tramai.engine.call import Call
from tramai.engine.embedding.answer import intercepted
from tramai.engine.embedding.judging import embed_aside, is_embeddable, sent_arguments
from tramai.engine.routes.route import Route
from tramai.engine.service_method import ServiceMethod
from tramai.engine.turn.trimming import is_too_long
from tramai.learned.tuned import HeldCase, identity, input_text
from tramai.providers.local.embedder import encoder
from tramai.quality.cases.checking import CheckedCase
from tramai.quality.cases.data import as_json
from tramai.quality.cases.running import begin_case
from tramai.service.arguments import attachments_in
from tramai_structured.adapter import adapt

_PART = 256  # texts between two steps of the progress bar


class Gathered(NamedTuple):
    checked: CheckedCase
    held: HeldCase


def gather(
    method: ServiceMethod, cases: Sequence[CheckedCase], *, is_choice: bool
) -> tuple[list[Gathered], int]:
    """The first of each group of equal cases, and how many of the others had another label."""
    found, conflicts = dict[str, Gathered](), 0
    for each in method.runtime.thread.run(_held(method, cases, is_choice)):
        first = found.setdefault(identity(each.held.arguments), each)
        conflicts += first.held.expected != each.held.expected
    return list(found.values()), conflicts


async def _held(method: ServiceMethod, cases: Sequence[CheckedCase], is_choice: bool) -> list[Gathered]:
    output_type, gathered = method.binding.output.type, []
    for case in cases:
        if any(map(attachments_in, case.arguments.values())):
            raise ConfigurationError(f"A case of {method.name} has an attachment, which cannot be tuned on.")
        call = begin_case(method, case.arguments)
        expected = as_json(case.expected)
        if not is_choice:
            expected = await _passed(call, _as_written(method, output_type, expected))
        gathered.append(Gathered(case, HeldCase(await sent_arguments(call), expected, case.given.by_model)))
    return gathered


def _as_written(method: ServiceMethod, output_type: Any, expected: Any) -> Any:
    """With its fields under their aliases, as a model must write them."""
    try:
        adapter = adapt(output_type, method.operation.local_names or None)[0]
        value = adapter.validate_json(to_json(expected), by_name=True)
        return adapter.dump_python(value, mode="json", by_alias=True, round_trip=True, exclude_unset=True)
    except (ValueError, TypeError):  # the case gives only some of the fields
        return expected


async def _passed(call: Call, data: Any) -> Any:
    """An answer repeats what its input says, so it must not keep what an interceptor hides there."""
    if not call.runtime.interceptors.all or data is None or isinstance(data, bool):
        return data
    if isinstance(data, Mapping):
        return {await _passed(call, key): await _passed(call, each) for key, each in data.items()}
    if isinstance(data, list):
        return [await _passed(call, each) for each in data]
    text = data if isinstance(data, str) else json.dumps(data)
    (left,) = await intercepted(call, [text])
    return data if left == text else left


def embed_cases(method: ServiceMethod, cases: Sequence[Gathered], routes: Sequence[Route]) -> list[Any]:
    """Each case's vector, or `None` where it is blank or too long."""
    texts, run = [input_text(each.held.arguments) for each in cases], method.runtime.thread.run
    places = [place for place, text in enumerate(texts) if is_embeddable(text)]
    vectors: list[Any] = [None] * len(texts)
    call, model = begin_case(method, cases[0].checked.arguments), None if routes else run(encoder())

    def alone(text: str) -> Any:
        assert model is not None
        try:
            return model.encode(text)[0]
        except ContextWindowError:
            return None

    progress = Progress(len(places)) if is_wanted(None) else None
    try:
        for start in range(0, len(places), _PART):
            part = places[start : start + _PART]
            wanted = [texts[place] for place in part]
            given = run(_embed(call, wanted, routes)) if routes else map(alone, wanted)
            for place, vector in zip(part, given, strict=True):
                vectors[place] = vector
                if progress is not None:
                    progress.advance(failed=vector is None)
    finally:
        if progress is not None:
            progress.close()
    if len({len(each) for each in vectors if each is not None}) > 1:
        raise ProviderError("The embedding model gave vectors of different sizes.")
    return vectors


async def _embed(call: Call, texts: list[str], routes: Sequence[Route]) -> list[Any]:
    try:
        # A token budget bounds one call, and these are the inputs of many.
        vectors = await embed_aside(call, texts, routes, replace(call.limits(), budget=None))
        return [np.array(each) for each in vectors]
    except ProviderError as error:
        if not is_too_long(error):
            raise
    if (half := len(texts) // 2) == 0:
        return [None]
    return [*await _embed(call, texts[:half], routes), *await _embed(call, texts[half:], routes)]

"""Embeds a tuned call's input, and compares it with the tuning's cases."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tramai.concurrency.bounded_threads import in_bounded_thread
from tramai.concurrency.timeouts import Timeout
from tramai.core.errors import ConfigurationError, DeadlineExceededError, ProviderError
from tramai.engine.call import Call
from tramai.engine.embedding.answer import intercepted
from tramai.engine.embedding.work import embed
from tramai.engine.hooks.observers import Observers
from tramai.engine.routes.route import Route
from tramai.engine.send.limits import Deadline, Limits, Tally, Wait
from tramai.engine.tunings import BoundTuning, embedding_routes
from tramai.engine.turn.trimming import is_too_long
from tramai.providers.local.embedder import encoder
from tramai.service.arguments import as_text

if TYPE_CHECKING:
    from tramai.learned.index import Judgement

_EMBEDDING = Wait("the tuning's embedding model")


async def sent_arguments(call: Call) -> dict[str, str]:
    """Each argument as the model would see it, without the template."""
    names = call.binding.operation.roles.sent
    return dict(zip(names, await intercepted(call, (as_text(call.arguments[n]) for n in names)), strict=True))


async def judge(call: Call, tuning: BoundTuning, text: str, nearest: int) -> "Judgement | None":
    """`None` if `text` cannot be embedded."""
    if not is_embeddable(text):
        return None
    index = tuning.tuned.index
    call.deadline.waits_for(_EMBEDDING)
    try:
        if not tuning.embedding_routes:
            model = await encoder()
            return await in_bounded_thread(model, lambda: index.judge(model.encode(text)[0], nearest))
        vector = await _hosted_vector(call, tuning, text)
    except ProviderError as error:
        if is_too_long(error):
            return None
        raise
    if len(vector) != (size := index.vectors.shape[1]):
        raise ConfigurationError(
            f"The tuning of {tuning.tuned.terms.method} has vectors of {size} numbers, but its embedding "
            f"model now gives {len(vector)}. Tune it again."
        )
    return await in_bounded_thread(index, lambda: index.judge(vector, nearest))


async def _hosted_vector(call: Call, tuning: BoundTuning, text: str) -> list[float]:
    """If the model can answer without it, the embedding leaves the call half of its time."""
    routes, limits, seconds = _routes(call, tuning), call.limits(), call.time_left() / 2
    if tuning.tuned.terms.unsure == "raise" or seconds == math.inf:
        return (await embed_aside(call, [text], routes, limits))[0]
    limits.deadline = Deadline(call.deadline.at - seconds)
    try:
        with Timeout(seconds):
            return (await embed_aside(call, [text], routes, limits))[0]
    except (TimeoutError, DeadlineExceededError) as error:
        raise ProviderError(f"The embedding did not come within {seconds:.3g} s.", retryable=True) from error


def _routes(call: Call, tuning: BoundTuning) -> Sequence[Route]:
    """A call that brings its own keys must not spend the engine's."""
    if (keys := call.options.api_keys) is None:
        return tuning.embedding_routes
    problems: list[str] = []
    routes = embedding_routes(call.runtime, tuning.tuned.terms.embedding.setting, problems, keys)
    if problems:
        raise ProviderError(" ".join(problems))
    return routes


async def embed_aside(
    call: Call, texts: Sequence[str], routes: Sequence[Route], limits: Limits
) -> list[list[float]]:
    """The call is charged, but its route and its attempts stay those of its answer."""
    tally = Tally()
    try:
        return await embed(
            texts, routes, replace(limits, tally=tally, observers=Observers(), hedge_after=None)
        )
    finally:
        for tariff, usage in tally.charges:
            call.tally.charge(tariff, usage)


def is_embeddable(text: str) -> bool:
    """Not if it is blank, or has a lone surrogate."""
    return bool(text.strip()) and text.encode(errors="replace").decode() == text

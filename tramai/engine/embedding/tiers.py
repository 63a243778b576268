"""The first step of a tuned call: a learned answer, or else the nearest cases as examples for the model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import from_json, to_json

from tramai.concurrency.bounded_threads import in_bounded_thread
from tramai.core import logs
from tramai.core.cases import Case
from tramai.core.errors import ConfigurationError, ContextWindowError, ProviderError, UnsureError
from tramai.core.messages import Message
from tramai.engine.binding import Binding
from tramai.engine.call import Call
from tramai.engine.embedding.answer import intercepted
from tramai.engine.embedding.work import embed
from tramai.engine.examples import example_messages
from tramai.engine.hooks.observers import Observers
from tramai.engine.routes.route import Route
from tramai.engine.send.limits import Limits, Tally, Wait
from tramai.engine.tunings import BoundTuning, embedding_routes
from tramai.engine.turn.answer import run_reader, run_validators
from tramai.learned.tuned import ROUTE, HeldCase, digest, identity, input_text
from tramai.providers.local.embedder import encoder
from tramai.service.arguments import as_text, attachments_in
from tramai.service.definition import Operation
from tramai_structured.adapter import adapt

if TYPE_CHECKING:
    from tramai.learned.index import Judgement

_EMBEDDING = Wait("the tuning's embedding model")
_MOST_EXAMPLE_CHARACTERS = 12_000  # in all; the nearest case is shown whatever its length


class Learned(NamedTuple):
    value: Any


def tuning_for(binding: Binding, namespace: str | None) -> BoundTuning | None:
    return binding.tunings.get(namespace) or binding.tunings.get(None)


async def sent_arguments(call: Call) -> dict[str, str]:
    """Each argument as the model would see it, without the template."""
    names = call.binding.operation.roles.sent
    return dict(zip(names, await intercepted(call, (as_text(call.arguments[n]) for n in names)), strict=True))


async def consult(call: Call) -> Learned | Call:
    """A learned answer, or the call that should go on to the model. Raises `UnsureError` in its place."""
    if (tuning := tuning_for(call.binding, call.options.namespace)) is None:
        return call
    terms = tuning.tuned.terms
    may_see_cases = terms.share_cases or terms.namespace == call.options.namespace
    examples = terms.examples if may_see_cases else 0
    skips = why = _why_skip(call, tuning)
    if not examples and (skips or tuning.tuned.index.classifier is None):
        return _unanswered(call, tuning, why or "its cases were not enough for a learned tier")
    arguments = await sent_arguments(call)
    try:
        judgement = await _judge(call, tuning, input_text(arguments), examples and examples + 1)
    except ProviderError as error:
        if terms.unsure == "raise":
            raise
        call.observers.event("tuning.failed", error=type(error).__name__)
        logs.log(logs.WARNING, "tuning.failed", method=terms.method, error=type(error).__name__)
        return call
    if not skips:
        _watch(call, tuning, judgement)
        if judgement is None or judgement.label is None:
            why = _why_unsure(judgement)
        elif (learned := await _learned(call, arguments, terms.labels[judgement.label])) is not None:
            return learned
        else:
            why = "a validator rejected the learned answer"
    call = _unanswered(call, tuning, why)
    if judgement is None or not examples:
        return call
    nearest = [tuning.tuned.cases[place] for place in judgement.nearest]
    if tuning.monitor is None:  # a trial must not be shown its own answer
        nearest = [each for each in nearest if identity(each.arguments) != identity(arguments)]
    return await _with_examples(call, nearest[:examples])


def _why_skip(call: Call, tuning: BoundTuning) -> str | None:
    """The promise was tested on plain calls, so anything that may change the right answer rules it out."""
    binding, options = call.binding, call.options.values
    if call.conversation_id is not None or len(call.earlier) > len(binding.examples):
        return "the call has a history"
    if digest(options.get("instructions")) != tuning.tuned.terms.instructions:
        return "the call has other instructions than the tuning had"
    is_named = "model" in options or "provider" in options
    if is_named and [route.name for route in binding.routes] not in tuning.usual_routes:
        return "the call names another model"
    if binding.tools or any(attachments_in(call.arguments[name]) for name in binding.operation.roles.sent):
        return "the call has tools or attachments"
    return None


def _why_unsure(judgement: "Judgement | None") -> str:
    if judgement is None:
        return "the input is empty, or too long to embed"
    return "its classifier is not sure enough" if judgement.is_familiar else "the input is unlike its cases"


def _unanswered(call: Call, tuning: BoundTuning, why: str | None) -> Call:
    if tuning.tuned.terms.unsure == "raise":
        raise UnsureError(
            f"The tuning of {tuning.tuned.terms.method} has no answer: {why}. "
            'Catch UnsureError, or tune with unsure="model" to send such calls to the model.'
        )
    return call


async def _judge(call: Call, tuning: BoundTuning, text: str, nearest: int) -> "Judgement | None":
    """`None` if `text` cannot be embedded."""
    if not is_embeddable(text):
        return None
    index = tuning.tuned.index
    call.deadline.waits_for(_EMBEDDING)
    try:
        if not tuning.embedding_routes:
            model = await encoder()
            return await in_bounded_thread(model, lambda: index.judge(model.encode(text)[0], nearest))
        (vector,) = await embed_aside(call, [text], _routes(call, tuning), call.limits())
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


def is_too_long(error: ProviderError) -> bool:
    return any(isinstance(each, ContextWindowError) for each in getattr(error, "errors", [error]))


def _watch(call: Call, tuning: BoundTuning, judgement: "Judgement | None") -> None:
    if tuning.monitor is None:
        return
    drift = tuning.monitor.add(
        is_unlike=judgement is None or not judgement.is_familiar,
        is_answered=judgement is not None and judgement.label is not None,
    )
    if drift is not None:
        facts = {"method": tuning.tuned.terms.method, **drift._asdict()}
        call.observers.event("tuning.drift", **facts)
        logs.log(logs.WARNING, "tuning.drift", namespace=tuning.tuned.terms.namespace, **facts)


async def _learned(call: Call, arguments: dict[str, str], label: Any) -> Learned | None:
    """`None` if a validator rejects it."""
    text = to_json(label).decode()
    try:
        value = await run_reader(call, len(text), call.binding.output.validate, text)
        await run_validators(call, value)
    except ValueError:
        return None
    call.tally.route, call.tally.finish_reason = ROUTE, "stop"
    call.tally.messages = [Message("user", input_text(arguments)), Message("assistant", text)]
    return Learned(value)


async def _with_examples(call: Call, nearest: Sequence[HeldCase]) -> Call:
    binding, shown, length = call.binding, list[HeldCase](), 0
    for case in nearest:
        length += len(input_text(case.arguments)) + len(to_json(case.expected))
        if shown and length > _MOST_EXAMPLE_CHARACTERS:
            break
        shown.insert(0, case)  # the nearest comes last, where a model heeds it most

    def render() -> tuple[Message, ...]:
        cases = [Case(_typed(binding.operation, each), each.expected) for each in shown]
        # A case that is no valid answer, as when it gives only some of the fields, is left out.
        return example_messages(binding.operation, binding.output, cases, [])

    messages, declared = await run_reader(call, length, render), len(binding.examples)
    earlier = (*call.earlier[:declared], *messages, *call.earlier[declared:])
    return replace(call, earlier=earlier, _context=call.context)


def _typed(operation: Operation, case: HeldCase) -> dict[str, Any]:
    """A case's arguments as their parameters' types, since a template may reach into them."""
    parameters, names = operation.signature.parameters, operation.local_names or None
    return {name: _value(text, parameters[name].annotation, names) for name, text in case.arguments.items()}


def _value(text: str, annotation: Any, names: Any) -> Any:
    if annotation is str:
        return text
    for encoded in (text, to_json(text)):
        try:
            return adapt(annotation, names)[0].validate_json(encoded, by_name=True)
        except (ValueError, TypeError):
            continue
    try:  # an interceptor has changed it, so that it is no longer of its type
        return from_json(text)
    except ValueError:
        return text

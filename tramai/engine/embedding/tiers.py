"""The first step of a tuned call: a learned answer, or else the nearest cases as examples for the model."""

from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import to_json

from tramai.core import logs
from tramai.core.errors import ProviderError, UnsureError
from tramai.core.messages import Message
from tramai.engine.binding import Binding
from tramai.engine.call import Call
from tramai.engine.embedding.judging import judge, sent_arguments
from tramai.engine.embedding.nearest import with_examples
from tramai.engine.tunings import BoundTuning
from tramai.engine.turn.answer import run_reader, run_validators
from tramai.learned.tuned import ROUTE, digest, identity, input_text
from tramai.service.arguments import attachments_in
from tramai.service.options import TRIAL

if TYPE_CHECKING:
    from tramai.learned.index import Judgement


class Learned(NamedTuple):
    value: Any


def tuning_for(binding: Binding, namespace: str | None) -> BoundTuning | None:
    return binding.tunings.get(namespace) or binding.tunings.get(None)


async def consult(call: Call) -> Learned | Call:
    """A learned answer, or the call that should go on to the model. Raises `UnsureError` in its place."""
    if (tuning := tuning_for(call.binding, call.options.namespace)) is None:
        return call
    terms = tuning.tuned.terms
    examples = _examples_allowed(call, tuning)
    skips = why = _why_skip(call, tuning)
    if not examples and (skips or tuning.tuned.index.classifier is None):
        return _unanswered(call, tuning, why or "its cases were not enough for a learned tier")
    arguments = await sent_arguments(call)
    asked = Message("user", input_text(arguments))
    call.observers.confide("on_opened", [asked])
    try:
        # One case more than is shown, as a trial leaves out the case that it asks about.
        judgement = await judge(call, tuning, asked.content, examples + 1 if examples else 0)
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
        elif (learned := await _learned(call, asked, terms.labels[judgement.label])) is not None:
            return learned
        else:
            why = "a validator rejected the learned answer"
    call = _unanswered(call, tuning, why)
    if judgement is None or not examples:
        return call
    nearest = [tuning.tuned.cases[place] for place in judgement.nearest]
    if tuning.monitor is None:  # a trial must not be shown its own answer
        nearest = [each for each in nearest if identity(each.arguments) != identity(arguments)]
    return await with_examples(call, nearest[:examples])


async def as_the_model_gets_it(call: Call) -> Call:
    """For a preview, which sends nothing: with examples only if the built-in model can find them."""
    tuning = tuning_for(call.binding, call.options.namespace)
    if tuning is None or tuning.embedding_routes or not (examples := _examples_allowed(call, tuning)):
        return call
    judgement = await judge(call, tuning, input_text(await sent_arguments(call)), examples)
    nearest = [] if judgement is None else judgement.nearest
    return await with_examples(call, [tuning.tuned.cases[place] for place in nearest])


def _examples_allowed(call: Call, tuning: BoundTuning) -> int:
    terms = tuning.tuned.terms
    return terms.examples if terms.share_cases or terms.namespace == call.options.namespace else 0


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


def _watch(call: Call, tuning: BoundTuning, judgement: "Judgement | None") -> None:
    if tuning.monitor is None or TRIAL in call.options.metadata:
        return
    drift = tuning.monitor.add(
        is_unlike=judgement is None or not judgement.is_familiar,
        is_answered=judgement is not None and judgement.label is not None,
    )
    if drift is not None:
        facts = {"method": tuning.tuned.terms.method, **drift._asdict()}
        call.observers.event("tuning.drift", **facts)
        logs.log(logs.WARNING, "tuning.drift", namespace=tuning.tuned.terms.namespace, **facts)


async def _learned(call: Call, asked: Message, label: Any) -> Learned | None:
    """`None` if a validator rejects it."""
    text, output = to_json(label).decode(), call.binding.output
    try:
        if output.custom is None and not hasattr(output.type, "__metadata__"):
            value = output.validate(text)  # none of the user's code runs, so no thread is needed
        else:
            value = await run_reader(call, len(text), output.validate, text)
        await run_validators(call, value)
    except ValueError:
        return None
    call.tally.route, call.tally.finish_reason = ROUTE, "stop"
    call.tally.messages = [asked, Message("assistant", text)]
    return Learned(value)

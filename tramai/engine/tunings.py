"""Matches an engine's tunings to an operation, when its service is created."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from tramai.core.errors import ConfigurationError
from tramai.core.messages import Attachment
from tramai.core.pool import Models
from tramai.engine.output import Output
from tramai.engine.routes.embedding import embedding_problems, model_name
from tramai.engine.routes.route import Route
from tramai.engine.runtime import Runtime
from tramai.learned.drift import DriftMonitor
from tramai.learned.signature import changes, signature_of
from tramai.learned.tuned import LOCAL, Tuned
from tramai.providers.local import embedder
from tramai.service.api_keys import ApiKeys
from tramai.service.definition import Operation
from tramai.service.settings import Settings


@dataclass(frozen=True, slots=True)
class BoundTuning:
    tuned: Tuned
    embedding_routes: tuple[Route, ...]  # none for the built-in model
    usual_routes: tuple[list[str], ...]  # a call that names other routes wants that model's own answer
    monitor: DriftMonitor | None  # `None` in the trial of a tuning that is being made


def bind_tunings(
    runtime: Runtime, operation: Operation, output: Output, routes: Sequence[Route], problems: list[str]
) -> Mapping[str | None, BoundTuning]:
    """The operation's tunings, by namespace."""
    bound = {}
    for tuned, monitor in runtime.tunings.items():
        terms = tuned.terms
        if terms.method != f"{operation.service}.{operation.name}":
            continue
        if why := why_not_tunable(operation, operation.settings):
            problems.append(f"It has a tuning, but {why}.")
        elif changed := changes(terms.signature, signature(operation, output)):
            problems.append(f"It has changed since it was tuned: {'; '.join(changed)}. Tune it again.")
        embeds = embedding_routes(runtime, terms.embedding.setting, problems)
        then, now = (terms.embedding.name, terms.embedding.revision), embedding_identity(embeds)
        if then != now and (embeds or terms.embedding.setting == LOCAL):
            names = (" ".join(filter(None, each)) for each in (then, now))
            problems.append("Its tuning has vectors of {}, not of {}. Tune it again.".format(*names))
        usual = (terms.routes, [route.name for route in routes])
        bound[terms.namespace] = BoundTuning(tuned, embeds, usual, monitor)
    return bound


def embedding_routes(
    runtime: Runtime, model: Models, problems: list[str], keys: ApiKeys | None = None
) -> tuple[Route, ...]:
    """None for "local", which in a tuning is the built-in model whatever the engine's providers."""
    if model == LOCAL:
        try:
            embedder.LocalEmbedder().check(embedder.MODEL)
        except ConfigurationError as error:
            problems.append(str(error))
        return ()
    routes = runtime.router.resolve(Settings(model=model), problems, keys, embeds=True)
    if not routes and not problems:
        problems.append(f"The option api_keys has no key for the embedding model {model!r}.")
    problems += embedding_problems(routes)
    return routes


def embedding_identity(routes: Sequence[Route]) -> tuple[str, str | None]:
    """The model's name, and its revision where that is known."""
    if not routes or isinstance(routes[0].host.provider, embedder.LocalEmbedder):
        return embedder.MODEL, embedder.REVISION
    return model_name(routes[0]), None


def signature(operation: Operation, output: Output) -> dict[str, Any]:
    parameters = operation.signature.parameters
    return signature_of({name: parameters[name].annotation for name in operation.roles.sent}, output.schema)


def why_not_tunable(operation: Operation, settings: Settings) -> str | None:
    returns, roles = operation.returns, operation.roles
    annotations = [operation.signature.parameters[name].annotation for name in roles.sent]
    reasons = {
        "with tools": settings.tools,
        "with attachments": any(map(_is_attachment, annotations)),
        "that streams": returns.stream,
        "that returns embeddings": returns.embeds,
        "whose caller chooses the answer's type": roles.types,
        "that returns nothing": returns.type is type(None),
        "that sends no argument": not roles.sent,
    }
    return next(
        (f"an operation {kind} cannot be tuned" for kind, applies in reasons.items() if applies), None
    )


def _is_attachment(annotation: Any) -> bool:
    if arguments := get_args(annotation):
        return any(map(_is_attachment, arguments))
    return isinstance(annotation, type) and issubclass(annotation, Attachment)

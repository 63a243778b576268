"""What routes must be like to embed."""

from collections.abc import Sequence

from tramai.engine.routes.route import Route
from tramai.providers.vendors import PREFIXES


def model_name(route: Route) -> str:
    """The model, whoever serves it. An engine's only provider gets "vendor:model" as it was written."""
    vendor, _, model = route.model.partition(":")
    return model if model and vendor in PREFIXES else route.model


def embedding_problems(routes: Sequence[Route]) -> list[str]:
    problems = [
        f"The provider {route.host.name!r} cannot embed. Name an embedding model on the operation, as in "
        'model="local" or model="openai:text-embedding-3-small".'
        for route in routes
        if getattr(route.host.provider, "_embedding_limits", None) is None
    ]
    if len(names := list(dict.fromkeys(map(model_name, routes)))) > 1:
        problems.append(
            f"Vectors of different models do not mix, so {names[0]!r} cannot have {names[1]!r} as a fallback "
            "or in its pool. Name one model, at one provider or at several."
        )
    return problems

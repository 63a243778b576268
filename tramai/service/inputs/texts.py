"""The argument of a method that returns embeddings."""

import inspect
from collections import abc
from collections.abc import Mapping
from typing import Any, get_args, get_origin

from tramai.core.errors import ConfigurationError
from tramai.core.messages import Message
from tramai.service.inputs.roles import Roles
from tramai.service.prompt import Prompt
from tramai.service.template import Template


class Texts(Prompt):
    """One user message for each text. A template applies only if it uses the parameter, and to each text."""

    def __init__(self, template: Template, parameter: str, *, many: bool) -> None:
        super().__init__(None, template, [parameter])
        self._template = template if template.names else None
        self._name, self._many = parameter, many

    def messages(self, arguments: Mapping[str, Any], instructions: str | None) -> list[Message]:
        given = arguments[self._name]
        if not self._many:
            return [self._message(self._name, given)]
        if isinstance(given, str | bytes | Mapping | abc.Set) or not isinstance(given, abc.Collection):
            raise ConfigurationError(f"{self._name} must be a list of str, not {type(given).__name__}.")
        return [self._message(f"{self._name}[{index}]", text) for index, text in enumerate(given)]

    def _message(self, place: str, text: object) -> Message:
        if not isinstance(text, str):
            raise ConfigurationError(f"{place} must be a str, not {type(text).__name__}.")
        if not text:
            raise ConfigurationError(f"{place} is empty, and so has no embedding. Leave it out.")
        return Message("user", text if self._template is None else self._template.render({self._name: text}))


def read_texts(
    signature: inspect.Signature, roles: Roles, template: Template, many: bool, problems: list[str]
) -> Texts:
    name = next(iter(roles.sent), "")
    fits = len(roles.sent) == 1 and not roles.conversation and not roles.history
    if fits and (annotation := signature.parameters[name].annotation) is not signature.empty:
        fits = _is_texts(annotation) if many else _is_text(annotation)
    if not fits:
        problems.append(
            "An embedding call takes one str and returns Embedding, or takes one list[str] and returns "
            "list[Embedding]. Change its parameters or its return type."
        )
    return Texts(template, name, many=many)


def _is_text(annotation: Any) -> bool:
    if hasattr(annotation, "__metadata__"):
        return _is_text(annotation.__origin__)
    return getattr(annotation, "__supertype__", annotation) is str


def _is_texts(annotation: Any) -> bool:
    if hasattr(annotation, "__metadata__"):
        return _is_texts(annotation.__origin__)
    kind, items = get_origin(annotation) or annotation, get_args(annotation)
    return kind in (list, tuple, abc.Sequence) and all(map(_is_text, items[:1]))

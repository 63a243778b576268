"""The part that each parameter of a method has in its calls."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

from typing_extensions import TypeForm

from tramai.core.marks import holds_history, holds_private, is_history, is_private
from tramai.core.protocols.memory import is_conversation_id


class Roles(NamedTuple):
    """A method's parameters by name. Only those in `sent` reach its templates."""

    sent: tuple[str, ...]
    private: tuple[str, ...]
    conversation: str | None
    history: str | None
    types: Mapping[Any, str]  # for a type variable of the return type, the parameter that chooses it

    def why_not_sent(self, name: str) -> str | None:
        """For a template that uses `name`: what that parameter is, and what to do."""
        if name == self.conversation:
            return "a ConversationId, which is never sent. Add another parameter."
        if name in self.private:
            return "which is Private, and so is never sent. Add another parameter for what the model may see."
        if name == self.history:
            return "a History, which is sent as messages of its own. Take it out of the template."
        if name in self.types.values():
            return "which chooses the answer's type. Its schema is sent anyway, so take it out."
        return None


def read_roles(
    parameters: Sequence[inspect.Parameter], types: Mapping[Any, str], problems: list[str]
) -> Roles:
    conversations = [each.name for each in parameters if is_conversation_id(each.annotation)]
    histories = [each.name for each in parameters if is_history(each.annotation)]
    private = [each.name for each in parameters if is_private(each.annotation)]
    for kind, names in (("ConversationId", conversations), ("History", histories)):
        if len(names) > 1:
            problems.append(f"{' and '.join(names)} are both a {kind}. Keep one.")
        problems += [f"{name!r} is a {kind}, so it cannot be Private." for name in names if name in private]
    if conversations and histories:
        problems.append(
            f"{histories[0]!r} is a History and {conversations[0]!r} is a ConversationId. "
            "Either the caller keeps the conversation or the engine's memory does. Keep one."
        )
    special = {*conversations, *histories, *private, *types.values()}
    sent = [each for each in parameters if each.name not in special]
    problems += [
        f"{each.name!r} has a Private or a History inside its type, where it has no effect. "
        "Mark the whole parameter, as in Private[list[str]], or make that field a parameter of its own."
        for each in sent
        if holds_private(each.annotation) or holds_history(each.annotation)
    ]
    return Roles(
        tuple(each.name for each in sent),
        tuple(private),
        next(iter(conversations), None),
        next(iter(histories), None),
        types,
    )


def type_choosers(hints: Mapping[str, Any]) -> dict[Any, str]:
    """The parameters of type `type[T]` or `TypeForm[T]`, by their `T`."""
    return {
        get_args(hint)[0]: name
        for name, hint in hints.items()
        if name != "return"
        and get_origin(hint) in (type, TypeForm)
        and isinstance(next(iter(get_args(hint)), None), TypeVar)
    }

"""From a call's arguments to its first messages."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tramai.core.checks import suggest
from tramai.core.errors import ConfigurationError
from tramai.core.messages import Attachment, Message
from tramai.core.model_text import ATTACHED, attachments_within, well_formed
from tramai.service.arguments import as_text, attachments_in, attachments_shown
from tramai.service.settings import optional_text
from tramai.service.template import Template


class Prompt:
    def __init__(self, system: Template | None, user: Template, parameters: Sequence[str]) -> None:
        self._system = system
        self._user = user
        self._parameters = parameters
        self._in_system = system.names if system else frozenset()
        self._used = user.names | self._in_system
        self.user_names = [name for name in parameters if name in user.names or name not in self._used]

    def replaced(self, system: str | None, user: str | None) -> "Prompt":
        """With other templates. One that is `None` stays."""
        templates = []
        for kind, source in (("system", system), ("prompt", user)):
            if problem := optional_text(kind, source):
                raise ConfigurationError(problem)
            templates.append(template := None if source is None else Template(source))
            if template and (unknown := sorted(template.names - set(self._parameters))):
                raise ConfigurationError(
                    f"{kind}= uses {unknown[0]!r}, which is not a parameter that is sent. "
                    f"{suggest(unknown[0], self._parameters)}"
                )
        return Prompt(templates[0] or self._system, templates[1] or self._user, self._parameters)

    def messages(self, arguments: Mapping[str, Any], instructions: str | None) -> list[Message]:
        user = self.user_message(arguments)
        system = self._system.render(arguments) if self._system else ""
        if instructions:
            system = f"{system}\n\n{instructions}" if system else instructions
        return [Message("system", well_formed(system)), user] if system else [user]

    def user_message(self, arguments: Mapping[str, Any]) -> Message:
        """`arguments` needs only those of `user_names`."""
        opening = self._user.render(arguments)
        parts = [opening] if opening else []
        attachments: tuple[Attachment, ...] = ()
        for name in self._parameters:
            value = arguments.get(name)
            if type(value) is not str and (found := attachments_in(value)):
                attachments += found
            elif name not in self._used:
                parts.append(f"{name}:\n{as_text(value)}")
                if type(value) is not str and ATTACHED in parts[-1]:
                    attachments += tuple(attachments_within(value))
            elif type(value) is not str and (name in self._in_system or ATTACHED in opening):
                attachments += self._printed(attachments_within(value), arguments)
        return Message("user", well_formed("\n\n".join(parts)), attachments=attachments)

    def _printed(self, files: list[Attachment], arguments: Mapping[str, Any]) -> tuple[Attachment, ...]:
        """A template may print only some fields of an argument, such as a photo's caption."""
        shown: list[Attachment] = []
        for template in (self._system, self._user) if files else ():
            if template and template.names <= arguments.keys():
                shown += attachments_shown(partial(template.render, arguments))
        return tuple(each for each in files if each in shown)

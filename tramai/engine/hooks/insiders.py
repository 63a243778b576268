"""Observations of tramai's own that are told what no user's observer may see."""

from collections.abc import Mapping, Sequence
from typing import Any

from tramai.core.messages import Message, ModelResponse
from tramai.core.plugins import Observation
from tramai.service.inputs.roles import Roles


class Insider(Observation):
    def on_opened(self, roles: Roles, arguments: Mapping[str, Any], messages: Sequence[Message]) -> None:
        """`arguments` are as the caller gave them, `Private` too. `messages` passed the interceptors."""

    def on_request(self, messages: Sequence[Message]) -> None:
        """A chat request starts. `on_provider_request` may be left out, as its copy takes time to make."""

    def on_reply(self, attempt: int, response: ModelResponse) -> None:
        """Likewise for `on_provider_response`."""

    def on_value(self, value: Any) -> None:
        """The call is about to return `value`."""

"""Observations of tramai's own that are told what no user's observer may see."""

from collections.abc import Mapping, Sequence
from typing import Any

from tramai.core.messages import Message, ModelResponse
from tramai.core.plugins import Observation
from tramai.service.inputs.roles import Roles


class Insider(Observation):
    def on_arguments(self, roles: Roles, arguments: Mapping[str, Any]) -> None:
        """They are as the caller gave them, `Private` ones too."""

    def on_opened(self, messages: Sequence[Message]) -> None:
        """The turn's first messages have passed the interceptors. A cache may yet answer them."""

    def on_request(self, messages: Sequence[Message]) -> None:
        """A chat request starts. `on_provider_request` may be left out, as its copy takes time to make."""

    def on_reply(self, attempt: int, response: ModelResponse) -> None:
        """Likewise for `on_provider_response`."""

    def on_value(self, value: Any) -> None:
        """The call is about to return `value`."""

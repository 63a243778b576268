"""Observations of tramai's own that are told what no user's observer may see."""

from collections.abc import Mapping, Sequence
from typing import Any

from tramai.core.messages import Message
from tramai.core.plugins import Observation
from tramai.service.inputs.roles import Roles


class Insider(Observation):
    def on_opened(self, roles: Roles, arguments: Mapping[str, Any], messages: Sequence[Message]) -> None:
        """`arguments` are as the caller gave them, `Private` too. `messages` passed the interceptors."""

    def on_value(self, value: Any) -> None:
        """The call is about to return `value`."""

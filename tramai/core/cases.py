"""Arguments with their right answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tramai.core.checks import a_type
from tramai.core.errors import ConfigurationError


@dataclass(frozen=True, slots=True)
class Case:
    """One labelled call: an example for the model, or a test of it.

        Case({"text": "My card is lost"}, "lost_card")

    Args:
        arguments: The method's arguments, by name.
        expected: The right answer, as a value of the return type or as its JSON data.
        by_model: Whether a model made the label.

    Raises:
        ConfigurationError: `arguments` is not a dictionary by name.
    """

    arguments: Mapping[str, Any]
    expected: Any
    by_model: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.arguments, Mapping) or not all(isinstance(k, str) for k in self.arguments):
            raise ConfigurationError(
                'A Case takes a dictionary of arguments by name first, as in Case({"text": "..."}, answer), '
                f"not {a_type(type(self.arguments))}."
            )

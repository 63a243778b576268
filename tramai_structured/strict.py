"""Adapt a JSON Schema to a vendor's strict mode."""

from dataclasses import dataclass
from typing import Any, Literal

Dialect = Literal["openai", "anthropic", "grammar"]


@dataclass(frozen=True)
class StrictForm:
    schema: dict[str, Any]

    def restore(self, text: str) -> str:
        return text


def strict_form(schema: dict[str, Any], dialect: Dialect) -> StrictForm | None:
    return StrictForm(schema) if dialect == "grammar" else None

"""Calls whose requests tramai now words otherwise. The first release made recording.reworded.json of them."""

import enum
from typing import Literal, Protocol

from pydantic import BaseModel, Field

from tramai import TramaiEngine, ai_service, operation, with_options


class Colour(str, enum.Enum):  # noqa: UP042 - a StrEnum was always sent as its value
    RED = "red"


class Card(BaseModel):
    kind: Literal["card"] = "card"


class Bank(BaseModel):
    kind: Literal["bank"] = "bank"


class Payment(BaseModel):
    method: Card | Bank = Field(discriminator="kind")


def colour(first: int = 1, *others: int) -> Colour:
    """The colour of these parts."""
    return Colour.RED


@ai_service(model="m")
class Shop(Protocol):
    @operation("Answer.")
    def ask(self, question: str) -> str: ...

    @operation("Extract the payment.")
    def payment(self) -> Payment: ...


def make_calls(provider, question="Which colour?", tool=colour):
    with TramaiEngine(provider) as engine:
        shop = engine.create(Shop)
        return with_options(shop, tools=[tool]).ask(question), shop.payment()

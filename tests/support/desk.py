"""A service to measure, and a model that answers from a table."""

import datetime
import enum
from decimal import Decimal
from typing import Literal, Protocol

from pydantic import BaseModel

from tramai import Case, ConversationId, Private, Result, TramaiEngine, ai_service, operation
from tramai.testing import FakeProvider
from tramai_memory import MessageWindowChatMemory


class Kind(enum.Enum):
    GOODS = "goods"
    WORK = "work"


class Line(BaseModel):
    name: str
    price: float


class Invoice(BaseModel):
    total: Decimal
    due: datetime.date | None = None
    kind: Kind = Kind.GOODS
    note: str | None = None
    lines: list[Line] = []


@ai_service(max_repairs=0, provider_retries=0)
class Desk(Protocol):
    @operation("{{ text }}")
    def classify(self, text: str) -> Literal["card", "loan"]: ...

    @operation("{{ text }}")
    async def extract(self, text: str, pages: int | None = None) -> Result[Invoice]: ...

    @operation("{{ text }}")
    def reply(self, text: str, user: Private[str] = "", chat: ConversationId | None = None) -> str: ...


def answering(answers):
    """A provider that gives `answers[prompt]`, or what the function `answers` makes of the prompt."""
    find = answers if callable(answers) else answers.__getitem__
    return FakeProvider(lambda request: find(request.messages[-1].content))


def desk_on(provider, **options):
    options = {"model": "m", "memory": MessageWindowChatMemory(), **options}
    return TramaiEngine(provider, **options).create(Desk)


def card_cases(count):
    return [Case({"text": str(number)}, "card") for number in range(count)]


def wrong_below(count):
    """A provider that gets the first `count` of `card_cases` wrong."""
    return answering(lambda text: '"loan"' if int(text) < count else '"card"')

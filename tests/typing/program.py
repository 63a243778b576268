"""A user's program. It must run, and pass mypy --strict and pyright with no ignore."""

import asyncio
from collections.abc import AsyncIterator
from typing import Protocol, assert_type

from pydantic import BaseModel

from tramai import ConversationId, Result, TramaiEngine, ai_service, call_options, operation, with_options
from tramai.testing import FakeProvider
from tramai_memory import MessageWindowChatMemory
from tramai_structured import parse


class Invoice(BaseModel):
    number: str
    total: float


@ai_service(system="You are a billing assistant.", model="any")
class Billing(Protocol):
    @operation("Extract the invoice.")
    def extract(self, text: str) -> Invoice: ...

    @operation
    async def count(self, text: str) -> Result[int]:
        """Count the line items."""
        ...

    @operation("Answer the question.")
    def chat(self, session: ConversationId, question: str) -> AsyncIterator[str]: ...


async def talk(billing: Billing) -> str:
    assert assert_type((await billing.count("two pens")).value, int) == 2
    return "".join([piece async for piece in billing.chat("session", "Is it paid?")])


def main() -> None:
    provider = FakeProvider(['{"number": "A-1", "total": 5}', "2", "It is paid."])
    with TramaiEngine(provider, memory=MessageWindowChatMemory()) as engine:
        billing = assert_type(engine.create(Billing), Billing)
        with call_options(temperature=0):
            invoice = assert_type(billing.extract("Invoice A-1, 5 EUR"), Invoice)
        answer = asyncio.run(talk(assert_type(with_options(billing, timeout=5), Billing)))
    print(invoice.number, answer, assert_type(parse("[1]", list[int]), list[int]))


if __name__ == "__main__":
    main()

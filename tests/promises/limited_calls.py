"""Calls whose `max_tokens` depends on an estimate, as the first release made recording.limited.json."""

from typing import Protocol

from tramai import (
    Allowance,
    Document,
    Image,
    TokenBudget,
    TramaiEngine,
    ai_service,
    call_options,
    operation,
)

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x10\0\0\0\x10\x08\x02\0\0\0"
FILES = [
    Image.from_bytes(PNG, media_type="image/png"),
    Document.from_bytes(b"1,2,3\n" * 50, media_type="text/csv"),
]


@ai_service(model="m")
class Clerk(Protocol):
    @operation("Answer.")
    def ask(self, text: str) -> str: ...

    @operation("Read.")
    def read(self, image: Image, document: Document) -> str: ...


def make_calls(provider):
    answers = []
    for limit in (2000, 5000):  # At 5000, today's estimate of the image would lower nothing.
        with TramaiEngine(provider, token_budget=TokenBudget(hard_per_attempt=limit)) as engine:
            clerk = engine.create(Clerk)
            # Today's estimate of these digits is over the lower limit.
            answers += [clerk.ask("12 " * 1500), clerk.ask("Привет"), clerk.read(*FILES)]
            with call_options(allowance=Allowance(tokens=900)):
                answers.append(clerk.ask(f"Is {limit} more than 17.50?"))
    return answers

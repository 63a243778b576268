"""Small flow definitions, and functions for them to name."""

from typing import Protocol

from tramai import ai_service, operation


@ai_service
class Greeter(Protocol):
    @operation("Greet {{ name }}")
    async def greet(self, name: str) -> str: ...


async def echo(value):
    return value


def invert(number: int) -> float:
    return 1 / number


FUNCTIONS = {"echo": echo, "invert": invert}


def one_stage(stage, **more):
    return {"name": "f", "stages": {"a": stage}, "routes": [{"from": "START", "to": "a"}], **more}

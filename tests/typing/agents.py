"""What type checkers know of a type chosen by the call, of events, and of `resume`."""

from collections.abc import Iterator
from typing import Literal, Protocol, TypeVar, assert_type

from pydantic import BaseModel
from typing_extensions import TypeForm

from tramai import (
    ApprovalRequired,
    CallEvent,
    CallFinished,
    Case,
    History,
    Message,
    Partial,
    Private,
    Quoted,
    Reasoning,
    Reject,
    Result,
    Retracted,
    Stream,
    Token,
    ToolCall,
    ToolFinished,
    ToolStarted,
    Usage,
    ai_service,
    from_openai,
    operation,
    resume,
    tool,
)

T = TypeVar("T")


class Finding(BaseModel):
    evidence: Quoted


def is_large(amount: float) -> bool:
    return amount > 50


@tool(needs_approval=is_large, thread="caller")
def refund(amount: float, user: Private[int]) -> str:
    return f"{amount} to {assert_type(user, int)}"


@ai_service
class Support(Protocol):
    @operation("Extract it.")
    def extract(self, text: str, shape: type[T]) -> T: ...

    @operation("Choose.")
    async def choose(self, text: str, shape: TypeForm[T]) -> Result[T]: ...

    @operation("{{ text }}", tools=[refund])
    def events(self, history: History, text: str, user: Private[int]) -> Stream[CallEvent[Finding]]: ...

    @operation("{{ text }}", examples=[Case({"text": "a"}, 1)], validate=[is_large])
    async def count(self, text: str) -> int: ...

    @operation("{{ text }}")
    def pieces(self, text: str) -> Iterator[str]: ...


async def use(support: Support, paused: ApprovalRequired) -> None:
    assert_type(support.extract("a", Finding).evidence, str)
    assert_type(support.extract("a", list[int]), list[int])
    assert_type((await support.choose("a", Finding)).value, Finding)
    assert_type((await support.choose("a", list[Literal["a", "b"]])).value, list[Literal["a", "b"]])
    async for event in support.events(from_openai([]), "a", 1):
        match event:
            case Token(text) | Reasoning(text) | Retracted(text):
                assert_type(text, str)
            case Partial(_, value):
                assert_type(value, Finding | None)
            case ToolStarted(call) | ToolFinished(call, _, _):
                assert_type(call, ToolCall)
            case CallFinished(finding, report):
                assert_type(finding, Finding)
                assert_type(report.messages, list[Message])
                assert_type(report.total_usage, Usage)
                assert_type(report.total_cost, float | None)
                assert_type(report.call_id, str)
            case _:
                pass
    answers = {each.id: True for each in paused.calls}
    assert_type(await resume(support.count, paused.state, answers), int)
    assert_type(resume(support.pieces, paused.state, {"a": Reject("No."), "b": True}), Iterator[str])
    assert_type(resume(support.events, paused.state, answers, user=1), Stream[CallEvent[Finding]])

"""The planner's model calls: ordinary operations, with their prompts in `prompts/`."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Protocol

from tramai.core.results import Result
from tramai.planner.answers import Scores, Verdict, plan_type
from tramai.planner.plan import Plan
from tramai.service.decorators import ai_service, operation

LANGUAGES = ("en", "zh")


@cache
def _prompt(language: str, role: str) -> str:
    return (
        files(__package__).joinpath("prompts", language, f"{role}.jinja").read_text(encoding="utf-8").strip()
    )


def planning(language: str, materials: Sequence[str], limit: int) -> Callable[..., Any]:
    Draft: Any = plan_type(materials, limit)

    @ai_service
    class Planning(Protocol):
        @operation(_prompt(language, "plan"))
        async def plan(
            self,
            requirements: str,
            materials: list[str],
            ids: list[str],
            start: Plan | None,
            remarks: list[dict[str, str]],
            schema: dict[str, Any] | None,
            tools: list[str],
        ) -> Draft: ...

    return Planning


def executing(language: str, Answer: Any) -> Callable[..., Any]:
    @ai_service
    class Executing(Protocol):
        @operation(_prompt(language, "execute"))
        async def execute(
            self,
            requirements: str,
            instruction: str,
            criteria: str,
            inputs: dict[str, str],
            is_final: bool,
            feedback: str | None,
            has_tools: bool,
        ) -> Result[Answer]: ...

        @operation(_prompt(language, "plain"))
        async def answer(self, requirements: str, materials: dict[str, str]) -> Answer: ...

    return Executing


@cache
def judging(language: str) -> Callable[..., Any]:
    @ai_service
    class Judging(Protocol):
        @operation(_prompt(language, "validate"))
        async def validate(
            self, requirements: str, instruction: str, criteria: str, inputs: dict[str, str], result: str
        ) -> Verdict: ...

        @operation(_prompt(language, "score"))
        async def score(self, requirements: str, materials: dict[str, str], result: str) -> Scores: ...

    return Judging

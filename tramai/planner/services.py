"""The planner's model calls: ordinary operations, with their prompts in `prompts/`."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Protocol, Self

from pydantic import BaseModel, Field, model_validator

from tramai.planner.plan import Plan, plan_problems
from tramai.planner.strategy import BEST_SCORE
from tramai.service.decorators import ai_service, operation

LANGUAGES = ("en", "zh")

_Score = Annotated[float, Field(ge=0, le=BEST_SCORE)]


class Verdict(BaseModel):
    reason: str
    passed: bool


class Scores(BaseModel):
    requirements: _Score
    completeness: _Score
    concision: _Score


@cache
def _prompt(language: str, role: str) -> str:
    return (
        files(__package__).joinpath("prompts", language, f"{role}.jinja").read_text(encoding="utf-8").strip()
    )


def planning(language: str, materials: Sequence[str], limit: int) -> Callable[..., Any]:
    """A plan that cannot run is not valid, so the engine sends it back with the reasons."""

    class Draft(Plan):
        @model_validator(mode="after")
        def _can_run(self) -> Self:
            if problems := plan_problems(self, materials, limit):
                raise ValueError(" ".join(problems))
            return self

    @ai_service
    class Planning(Protocol):
        @operation(_prompt(language, "plan"))
        async def plan(
            self, requirements: str, materials: list[str], max_nodes: int, start: Plan | None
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
        ) -> Answer: ...

    return Executing


@cache
def judging(language: str) -> Callable[..., Any]:
    @ai_service
    class Judging(Protocol):
        @operation(_prompt(language, "validate"))
        async def validate(
            self, instruction: str, criteria: str, inputs: dict[str, str], result: str
        ) -> Verdict: ...

        @operation(_prompt(language, "score"))
        async def score(self, requirements: str, materials: dict[str, str], result: str) -> Scores: ...

    return Judging

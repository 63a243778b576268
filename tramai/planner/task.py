"""What the user asks of the planner, and what comes back."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, is_dataclass
from typing import Any, Generic, Literal

from pydantic import BaseModel
from pydantic_core import to_json
from typing_extensions import TypeForm, TypeVar

from tramai.core.checks import mistakes
from tramai.core.errors import ConfigurationError, TramaiError
from tramai.core.json_schema import schema_type
from tramai.core.messages import Attachment
from tramai.core.usage import Usage
from tramai.flow.results import Failure
from tramai.flow.values import Codec
from tramai.planner.plan import Plan
from tramai.service.arguments import as_text, attachments_in

T = TypeVar("T", default=str)

Origin = Literal["new", "refined", "reused", "pinned"]

MAX_MATERIALS = 100

_SURROGATE = re.compile("[\ud800-\udfff]")
_BROKEN = 'holds half of a Unicode character. Decode it with errors="replace".'


class PlanError(TramaiError):
    """A task gave no result. `failure` says why, and `run_id` names its run."""

    def __init__(self, message: str, *, run_id: str, failure: Failure | None = None) -> None:
        super().__init__(message)
        self.run_id, self.failure = run_id, failure


@dataclass(frozen=True)
class PlanTask(Generic[T]):
    """What a planner is asked to do. With neither `output` nor `schema`, the result is text.

    Args:
        requirements: What the result must be.
        materials: The data to work on, by name.
        output: The result's type.
        schema: A JSON Schema, in place of `output`.

    Raises:
        ConfigurationError: An argument is empty, too large or of the wrong type.
    """

    requirements: str
    materials: Mapping[str, Any]
    _: KW_ONLY
    output: TypeForm[T] | None = None
    schema: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        problems = []
        if not isinstance(self.requirements, str):
            problems.append(f"requirements must be a str, not {type(self.requirements).__name__}.")
        elif not self.requirements.strip():
            problems.append("requirements is empty. Say what the result must be.")
        elif _SURROGATE.search(self.requirements):
            problems.append(f"requirements {_BROKEN}")
        if not isinstance(self.materials, Mapping) or not 0 < len(self.materials) <= MAX_MATERIALS:
            problems.append(f'materials must have 1 to {MAX_MATERIALS} entries, as in {{"offer": text}}.')
        else:
            problems += filter(None, map(_material_problem, self.materials, self.materials.values()))
        if isinstance(self.output, Mapping):
            problems.append("output takes a type. Pass a JSON Schema as schema=.")
        elif isinstance(self.output, BaseModel) or (
            is_dataclass(self.output) and not isinstance(self.output, type)
        ):
            problems.append(
                f"output takes a type. Pass {type(self.output).__name__} itself, not an instance."
            )
        elif self.output is not None and self.schema is not None:
            problems.append("Pass output= or schema=, not both.")
        else:
            try:
                Codec(self.output or str) if self.schema is None else schema_type(self.schema)
            except (TypeError, ConfigurationError) as error:
                problems.append(str(error))
        if problems:
            raise mistakes("The PlanTask", problems)


def _material_problem(name: object, value: Any) -> str | None:
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or len(name) > 200:
        return f"{name!r:.80} cannot name a material. Use up to 200 printable characters."
    if isinstance(value, Attachment | bytes | os.PathLike) or attachments_in(value):
        return f"The material {name!r} is a file. Pass its text."
    try:
        text = as_text(value)
    except ConfigurationError as error:
        return f"The material {name!r}: {error}"
    return f"The material {name!r} {_BROKEN}" if _SURROGATE.search(text) else None


def template_of(task: PlanTask[Any]) -> str:
    """Tasks with the same requirements and material names share plans. Stored plans depend on this form."""
    return hashlib.sha256(to_json([task.requirements.strip(), sorted(task.materials)])).hexdigest()


@dataclass(frozen=True, kw_only=True)
class PlanOutcome(Generic[T]):
    """A task's result.

    Attributes:
        value: The result, of the task's type.
        score: From 0 to 10.
        plan: The plan that gave it.
        origin: Whether that plan was "new", "refined", "reused" or "pinned".
        run_id: Names the run, as for `rescore`.
        usage: The tokens of all calls, with planning, checking and scoring.
        cost: Their price in US dollars, or None if one is unknown.
    """

    value: T
    score: float
    plan: Plan
    origin: Origin
    run_id: str
    usage: Usage
    cost: float | None


@dataclass(frozen=True, kw_only=True)
class PlanTrial:
    """How one way of doing some tasks went, in `Planner.compare`.

    Attributes:
        plan: The stored plan, or `None` for one plain call.
        mean_score: From 0 to 10. A task that gave no result scores 0.
        usage: The tokens for all the tasks, with checking and scoring.
        cost: Their price in US dollars, or `None` if it is unknown.
    """

    plan: Plan | None
    mean_score: float
    usage: Usage
    cost: float | None

"""The functions that plans' flows are made of. All that varies comes in the flow's input, as data."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel

from tramai.core.errors import (
    ApprovalRequired,
    ConfigurationError,
    StructuredOutputError,
    TruncatedOutputError,
)
from tramai.core.json_schema import schema_type
from tramai.engine.engine import TramaiEngine
from tramai.engine.proxy import with_options
from tramai.flow.context import StageContext
from tramai.flow.results import Reject
from tramai.flow.values import Codec, Json
from tramai.planner import services
from tramai.planner.answers import node_ids
from tramai.planner.plan import Plan, levels
from tramai.service.arguments import as_text

Tools = Sequence[Callable[..., Any] | str]


class Brief(BaseModel):
    """The input of the planning flow. It has the materials' names, and never their contents."""

    requirements: str
    materials: list[str]
    max_nodes: int
    start: Plan | None
    language: str
    models: dict[str, str | list[str]]
    remarks: list[dict[str, str]] = []  # on the runs of `start`
    output_schema: dict[str, Any] | None = None
    tools: list[str] = []  # each a name, with its description if that is known


class Job(BaseModel):
    """The input of a plan's flow. Without `output_schema`, the result is text."""

    requirements: str
    materials: dict[str, str]
    plan: Plan
    output_schema: dict[str, Any] | None
    language: str
    models: dict[str, str | list[str]]
    tools: list[str] = []


def _for_role(engine: TramaiEngine, service: Callable[..., Any], task: Brief | Job, role: str) -> Any:
    """The role's model, else the one in force. The caller's tools are for its own operations."""
    made = with_options(engine.create(service), tools=())
    return with_options(made, model=task.models[role]) if role in task.models else made


async def plan(brief: Brief, engine: TramaiEngine) -> Plan:
    planning = _for_role(
        engine, services.planning(brief.language, brief.materials, brief.max_nodes), brief, "plan"
    )
    ids = node_ids(brief.materials, brief.max_nodes)
    written: Plan = await planning.plan(
        brief.requirements, brief.materials, ids, brief.start, brief.remarks, brief.output_schema, brief.tools
    )
    return written


def _writer(engine: TramaiEngine, job: Job, kind: Any, tools: Tools) -> Any:
    """A worker elsewhere has only the tools' names, which its engine must know."""
    executing = _for_role(engine, services.executing(job.language, kind), job, "execute")
    return with_options(executing, tools=tools or job.tools)


@contextmanager
def _refusing_approval() -> Iterator[None]:
    """As a mistake in the set-up, so that the plan is not scored 0 for it."""
    try:
        yield
    except ApprovalRequired as error:
        raise ConfigurationError(
            "A tool needs approval, but a planner's task cannot pause. Leave it out of Planner(tools=)."
        ) from error


def _final_type(job: Job, output: Any) -> Any:
    return str if job.output_schema is None else output or schema_type(job.output_schema)


def node(output: Any = None, tools: Tools = ()) -> Callable[..., Any]:
    """Runs and checks one node. `output` is the final result's Python type, where that is at hand."""

    async def run(_: Any, engine: TramaiEngine, context: StageContext) -> Any:
        job = Job.model_validate(context.input)
        position = position_of(context.step_id)
        own, is_final = job.plan.nodes[position], levels(job.plan)[-1] == [position]
        # Earlier nodes' results are in the session, which is the run's own and is never saved.
        inputs = {
            name: job.materials[name] if name in job.materials else context.session[name]
            for name in own.inputs
        }
        kind = _final_type(job, output) if is_final else str
        executing = _writer(engine, job, kind, tools)
        try:
            # No repairs: an empty or misshapen result is one failed check, under the user's one limit.
            with _refusing_approval():
                written = await with_options(executing, max_repairs=0).execute(
                    job.requirements,
                    own.instruction,
                    own.criteria,
                    inputs,
                    is_final,
                    context.feedback,
                    bool(job.tools),
                )
        except StructuredOutputError as error:
            raise Reject(str(error.__cause__)) from error
        except TruncatedOutputError as error:
            raise Reject("The result was cut off at the length limit, so it must be shorter.") from error
        result: Json = written.value if kind is str else Codec(kind).dump(written.value)
        if isinstance(result, str) and not result.strip():
            raise Reject("The result was empty.")
        found = [each.content for each in written.report.messages if each.role == "tool"]
        # The check is shown what the tools gave, or it would take those facts for made up.
        inputs |= {f"tool result {n}": text for n, text in enumerate(found, 1)}
        judging = _for_role(engine, services.judging(job.language), job, "validate")
        verdict = await judging.validate(
            job.requirements, own.instruction, own.criteria, inputs, as_text(result)
        )
        if not verdict.passed:
            raise Reject(verdict.reason or own.criteria)
        if not is_final:
            context.session[own.id] = result
        return result

    return run


def plain(output: Any = None, tools: Tools = ()) -> Callable[..., Any]:
    """Does the whole task in one call, with no check, for plans to be compared with."""

    async def run(job: Job, engine: TramaiEngine) -> Any:
        kind = _final_type(job, output)
        with _refusing_approval():
            value = await _writer(engine, job, kind, tools).answer(job.requirements, job.materials)
        return value if kind is str else Codec(kind).dump(value)

    return run


async def gather(_: Any) -> None:
    """Where nodes that ran side by side meet."""


async def score(result: Any, engine: TramaiEngine, context: StageContext) -> dict[str, Any]:
    job = Job.model_validate(context.input)
    judging = _for_role(engine, services.judging(job.language), job, "score")
    scores = await judging.score(job.requirements, job.materials, as_text(result))
    mean = statistics.fmean(scores.model_dump(exclude={"reason"}).values())
    return {"value": result, "score": mean, "reason": scores.reason}


async def unscored(result: Any) -> dict[str, Any]:
    """Stands in for `score` where the user's own function scores."""
    return {"value": result, "score": None}


def position_of(step_id: str) -> int:
    """A node's stage is named after its number, as in "2. compare"."""
    return int(step_id.rpartition("/")[2].partition(".")[0]) - 1


STAGES: Mapping[str, Callable[..., Any]] = {
    "tramai.plan": plan,
    "tramai.node": node(),
    "tramai.plain": plain(),
    "tramai.gather": gather,
    "tramai.score": score,
    "tramai.unscored": unscored,
}

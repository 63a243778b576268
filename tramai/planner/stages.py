"""The functions that plans' flows are made of. All that varies comes in the flow's input, as data."""

import statistics
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel

from tramai.core.errors import StructuredOutputError, TruncatedOutputError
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


class Brief(BaseModel):
    """The input of the planning flow. It has the materials' names, and never their contents."""

    requirements: str
    materials: list[str]
    max_nodes: int
    start: Plan | None
    language: str
    models: dict[str, str | list[str]]


class Job(BaseModel):
    """The input of a plan's flow. Without `output_schema`, the result is text."""

    requirements: str
    materials: dict[str, str]
    plan: Plan
    output_schema: dict[str, Any] | None
    language: str
    models: dict[str, str | list[str]]


def _for_role(engine: TramaiEngine, service: Callable[..., Any], task: Brief | Job, role: str) -> Any:
    """The role's model, else the one in force. The caller's tools are for its own operations."""
    made = with_options(engine.create(service), tools=())
    return with_options(made, model=task.models[role]) if role in task.models else made


async def plan(brief: Brief, engine: TramaiEngine) -> Plan:
    planning = _for_role(
        engine, services.planning(brief.language, brief.materials, brief.max_nodes), brief, "plan"
    )
    ids = node_ids(brief.materials, brief.max_nodes)
    written: Plan = await planning.plan(brief.requirements, brief.materials, ids, brief.start)
    return written


def node(output: Any = None) -> Callable[..., Any]:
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
        kind = (
            (output or schema_type(job.output_schema)) if is_final and job.output_schema is not None else str
        )
        executing = _for_role(engine, services.executing(job.language, kind), job, "execute")
        try:
            # No repairs: an empty or misshapen result is one failed check, under the user's one limit.
            value = await with_options(executing, max_repairs=0).execute(
                job.requirements, own.instruction, own.criteria, inputs, is_final, context.feedback
            )
        except StructuredOutputError as error:
            raise Reject(str(error.__cause__)) from error
        except TruncatedOutputError as error:
            raise Reject("The result was cut off at the length limit, so it must be shorter.") from error
        result: Json = value if kind is str else Codec(kind).dump(value)
        if isinstance(result, str) and not result.strip():
            raise Reject("The result was empty.")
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


async def gather(_: Any) -> None:
    """Where nodes that ran side by side meet."""


async def score(result: Any, engine: TramaiEngine, context: StageContext) -> dict[str, Any]:
    job = Job.model_validate(context.input)
    judging = _for_role(engine, services.judging(job.language), job, "score")
    scores = await judging.score(job.requirements, job.materials, as_text(result))
    return {"value": result, "score": statistics.fmean(scores.model_dump().values())}


async def unscored(result: Any) -> dict[str, Any]:
    """Stands in for `score` where the user's own function scores."""
    return {"value": result, "score": None}


def position_of(step_id: str) -> int:
    """A node's stage is named after its number, as in "2. compare"."""
    return int(step_id.rpartition("/")[2].partition(".")[0]) - 1


STAGES: Mapping[str, Callable[..., Any]] = {
    "tramai.plan": plan,
    "tramai.node": node(),
    "tramai.gather": gather,
    "tramai.score": score,
    "tramai.unscored": unscored,
}

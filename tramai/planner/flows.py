"""Compiles a plan to a flow. It is a definition in data, so that it can go to a Temporal worker too."""

import re
from functools import cache
from typing import Any

from tramai.flow.flow import Flow
from tramai.flow.values import Json
from tramai.planner.plan import Plan, levels
from tramai.planner.stages import STAGES, Tools, node, plain


@cache
def planning_flow() -> Flow[Any, Any]:
    spec = {
        "name": "planning",
        "stages": {"plan": "tramai.plan"},
        "routes": [{"from": "START", "to": "plan"}],
    }
    return Flow.from_spec(spec, stages=STAGES)


def plan_flow(plan: Plan, output: Any, retries: int, *, scored: bool, tools: Tools = ()) -> Flow[Any, Any]:
    """Each level of the plan is a fork. What the model wrote stays in the flow's input, but for labels.

    With no node, it is one plain call.
    """
    stages: dict[str, Json] = {}
    routes: list[Json] = []
    source = "START"
    if not plan.nodes:
        stages["plain"], source = "tramai.plain", "plain"
        routes.append({"from": "START", "to": source})
    for number, level in enumerate(levels(plan), 1):
        names = [_stage_name(plan, position) for position in level]
        stages |= {name: {"function": "tramai.node", "retries": retries} for name in names}
        if len(names) == 1:
            routes.append({"from": source, "to": names[0]})
            source = names[0]
        else:
            join = f"gather {number}"
            stages[join] = "tramai.gather"
            routes.append({"from": source, "to": names, "join": join})
            source = join
    stages["score"] = "tramai.score" if scored else "tramai.unscored"
    routes.append({"from": source, "to": "score"})
    spec = {"name": "plan", "max_steps": len(stages), "stages": stages, "routes": routes}
    own = {"tramai.node": node(output, tools), "tramai.plain": plain(output, tools)}
    return Flow.from_spec(spec, stages={**STAGES, **own})


def _stage_name(plan: Plan, position: int) -> str:
    label = re.sub(r"\W+", "_", plan.nodes[position].id)[:40]
    return f"{position + 1}. {label}"

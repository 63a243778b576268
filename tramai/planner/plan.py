"""A plan, and what makes one fit to run."""

import graphlib
import hashlib
import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

from tramai.core.checks import mistakes
from tramai.planner.export import definition


class PlanNode(BaseModel):
    """One model call of a plan.

    Attributes:
        id: Its name, by which later nodes ask for its result.
        instruction: What the model is to do.
        inputs: The materials and earlier nodes that it is shown.
        criteria: What its result is checked against.
    """

    model_config = ConfigDict(frozen=True)

    id: str
    instruction: str
    inputs: tuple[str, ...]
    criteria: str


class Plan(BaseModel):
    """How a task is done: `nodes` that run as their inputs allow. Pass one to `Planner.run` to pin it."""

    model_config = ConfigDict(frozen=True)

    nodes: tuple[PlanNode, ...]

    def to_spec(self, requirements: str = "", schema: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The plan as a flow definition, to review, edit and run with `Flow.from_spec`.

        Each node is a prompt stage, and the flow's input is the dictionary of materials. The planner's
        checks and scoring are not in it.

        Args:
            requirements: The task's, which each prompt then states.
            schema: The JSON Schema of the result. Without one, the result is text.

        Raises:
            ConfigurationError: The plan cannot run, as with a cycle.
        """
        ids = {node.id for node in self.nodes}
        materials = {name for node in self.nodes for name in node.inputs} - ids
        if problems := plan_problems(self, materials, len(self.nodes) or 1):
            raise mistakes("The plan", problems)
        return definition([[self.nodes[at] for at in level] for level in levels(self)], requirements, schema)


def plan_id(plan: Plan) -> str:
    """A plan that a model writes twice is one plan. Stored plans depend on this form."""
    return hashlib.sha256(plan.model_dump_json().encode()).hexdigest()


def names_a_material(id: str, materials: Collection[str]) -> bool:
    """Spelling aside: among a reply's inputs, "Offer A" is read as the material "offer_a"."""
    return _plain(id) in map(_plain, materials)


def _plain(name: str) -> str:
    return re.sub("[ _-]", " ", name.strip()).casefold()


def plan_problems(plan: Plan, materials: Collection[str], max_nodes: int) -> list[str]:
    """Worded for the model that wrote the plan."""
    if not 0 < len(plan.nodes) <= max_nodes:
        return [f"The plan has {len(plan.nodes)} nodes. It must have 1 to {max_nodes}."]
    ids = Counter(node.id for node in plan.nodes)
    problems = [
        f"{count} nodes have the id {id!r}. Give each its own." for id, count in ids.items() if count > 1
    ]
    for node in plan.nodes:
        if names_a_material(node.id, materials):
            problems.append(f"The id {node.id!r} is the name of a material. Choose another.")
        if not (node.id.strip() and node.instruction.strip() and node.criteria.strip()):
            problems.append(
                f"The node {node.id!r} needs an id, an instruction and criteria that are not empty."
            )
        problems += [
            f"The node {node.id!r} has the unknown input {name!r}. Use an id, or: {', '.join(materials)}."
            for name in node.inputs
            if name not in ids and name not in materials
        ]
    try:
        levels(plan)
    except graphlib.CycleError as error:
        return [*problems, f"The nodes form a cycle: {' -> '.join(error.args[1])}. Use only earlier nodes."]
    used = {name for node in plan.nodes for name in node.inputs}
    if len(finals := [id for id in ids if id not in used]) != 1:
        problems.append(
            f"There must be one final node, but no node uses any of: {', '.join(finals)}. "
            "Add the others to the inputs of the last one."
        )
    return problems


def levels(plan: Plan) -> list[list[int]]:
    """The nodes' positions, in groups that need only earlier groups. The final node is alone in the last."""
    position = {node.id: index for index, node in enumerate(plan.nodes)}
    sorter = graphlib.TopologicalSorter(
        {node.id: [i for i in node.inputs if i in position] for node in plan.nodes}
    )
    sorter.prepare()
    groups = []
    while ready := sorter.get_ready():
        groups.append(sorted(position[id] for id in ready))
        sorter.done(*ready)
    return groups

"""What the planner's models answer with.

Each schema that a model is shown is narrower than what is accepted. A grammar or a strict mode then keeps a
small model from rambling, and no sound answer from another model is sent back for its style.
"""

import itertools
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, WithJsonSchema

from tramai.planner.plan import Plan, names_a_material, plan_problems
from tramai.planner.strategy import BEST_SCORE

# The first nodes can name only earlier ones. The rest share a schema, which keeps it within vendors' limits.
_OWN_SCHEMAS = 3
_SENTENCE = {"type": "string", "minLength": 1, "maxLength": 200}  # the longest that a grammar enforces

# A list, as no grammar bounds a number with a fraction.
_MARKS = [half / 2 if half % 2 else half // 2 for half in range(2 * BEST_SCORE + 1)]
_Score = Annotated[float, Field(ge=0, le=BEST_SCORE), WithJsonSchema({"type": "number", "enum": _MARKS})]


class Verdict(BaseModel):
    reason: Annotated[str, WithJsonSchema(_SENTENCE)]
    passed: bool


def _ask_for_all(schema: dict[str, Any]) -> None:
    schema["required"] = list(schema["properties"])
    schema["properties"]["reason"].pop("default", None)


class Scores(BaseModel, json_schema_extra=_ask_for_all):
    reason: Annotated[str, WithJsonSchema(_SENTENCE)] = ""
    requirements: _Score
    completeness: _Score
    concision: _Score


def node_ids(materials: Sequence[str], count: int) -> list[str]:
    """The ids that a model is offered."""
    names = (f"step{number}" for number in itertools.count(1))
    return list(itertools.islice((name for name in names if not names_a_material(name, materials)), count))


def plan_type(materials: Sequence[str], max_nodes: int) -> Any:
    """A plan that cannot run is not valid, so the engine sends it back with the reasons."""

    def can_run(plan: Plan) -> Plan:
        if problems := plan_problems(plan, materials, max_nodes):
            raise ValueError(" ".join(problems))
        return plan

    ids = node_ids(materials, max_nodes)
    kinds = [_node([id], [*materials, *ids[:number]]) for number, id in enumerate(ids[:_OWN_SCHEMAS])]
    if rest := ids[_OWN_SCHEMAS:]:
        kinds.append(_node(rest, [*materials, *ids[:-1]]))
    shown = _object(nodes=_array({"anyOf": kinds}, max_nodes))
    return Annotated[Plan, AfterValidator(can_run), WithJsonSchema({"title": "Plan", **shown})]


def _node(ids: list[str], inputs: list[str]) -> dict[str, Any]:
    return _object(
        id={"type": "string", "enum": ids},
        instruction=_SENTENCE,
        inputs=_array({"type": "string", "enum": inputs}, len(inputs)),
        criteria=_SENTENCE,
    )


def _object(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def _array(items: Any, most: int) -> dict[str, Any]:
    return {"type": "array", "items": items, "minItems": 1, "maxItems": most}

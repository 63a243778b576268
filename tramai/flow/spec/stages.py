"""The stages that do work: a given function, or a prompt."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tramai.flow.context import StageContext
from tramai.flow.define.nodes import Skill, StageSettings
from tramai.flow.results import Reject
from tramai.flow.spec.conditions import read_condition
from tramai.flow.spec.lookups import read_value, sources_of
from tramai.flow.spec.mistakes import ANYTHING, FLAG, NAMES, TEXT, Mistakes, Rule, whole, within
from tramai.flow.values import Json, as_json

DEFAULT_RULES: dict[str, Rule] = {
    "retries": whole(0, 10),
    "timeout": ("seconds, above 0 and up to 86,400", lambda v: type(v) in (int, float) and 0 < v <= 86_400),
    "validate": ANYTHING,
    "feedback": TEXT,
}
WORK_RULES: dict[str, Rule] = {
    **DEFAULT_RULES,
    "rerun": FLAG,
    "checkpoint": FLAG,
    "tools": NAMES,
    "skills": NAMES,
    "session": (
        'an object of session keys and paths, such as {"topic": "$"}',
        lambda value: isinstance(value, dict) and "$value" not in value,
    ),
}
SKILL_RULES = {"instructions": TEXT, "version": TEXT, "description": TEXT}


def read_skills(given: dict[str, Json], place: str, found: Mistakes) -> dict[str, Skill]:
    skills = {}
    for name, each in given.items():
        fields = found.fields(within(place, name), each, SKILL_RULES, ("instructions",))
        skills[name] = Skill(name, fields.get("instructions", ""), fields.get("version", "1"))
    return skills


def read_settings(
    fields: dict[str, Json], own: StageSettings, skills: Mapping[str, Skill], place: str, found: Mistakes
) -> StageSettings:
    """`own` has what a given stage was declared with, which stands where the definition is silent."""
    settings: dict[str, Any] = {
        key: fields[key] for key in ("retries", "timeout", "rerun", "checkpoint", "tools") if key in fields
    }
    if "skills" in fields:
        for position, name in enumerate(fields["skills"]):
            if name not in skills:
                found.unknown(within(within(place, "skills"), position), "skill", name, skills)
        settings["skills"] = [skills[name] for name in dict.fromkeys(fields["skills"]) if name in skills]
    if "session" in fields:
        settings["to_session"] = read_value(fields["session"], within(place, "session"), found)
    if validate := read_validator(fields, place, found):
        settings["validate"] = validate
    return replace(own, **settings)


def read_validator(fields: dict[str, Json], place: str, found: Mistakes) -> Callable[..., Any] | None:
    if "validate" not in fields:
        if "feedback" in fields:
            found.add(within(place, "feedback"), 'This is said when "validate" fails. Add that, or drop it.')
        return None
    condition = read_condition(fields["validate"], within(place, "validate"), found)
    reason = fields.get("feedback") or f"This must hold: {condition.words}"

    async def validate(output: Any, context: StageContext) -> None:
        if not condition.holds(sources_of(as_json(output), context)):
            raise Reject(reason)

    return validate

"""From a definition to a checked `Flow`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar, get_args

from tramai.core.errors import ConfigurationError
from tramai.flow.define.build import _build
from tramai.flow.define.declaration import Declaration, SubFlow
from tramai.flow.define.nodes import Pause, Scope, Skill, Stage, StageSettings, unwrapped
from tramai.flow.spec.document import FORMAT, read_document
from tramai.flow.spec.doubts import ruled_out
from tramai.flow.spec.mistakes import ANYTHING, LIST, OBJECT, TEXT, Mistakes, Rule, whole, within
from tramai.flow.spec.prompts import PROMPT_RULES, prompt_function, read_prompts
from tramai.flow.spec.routes import read_route
from tramai.flow.spec.schemas import Schemas
from tramai.flow.spec.stages import DEFAULT_RULES, WORK_RULES, read_settings, read_skills, read_validator
from tramai.flow.values import Json

MAX_STAGES = 200
MAX_ROUTES = 1000
MAX_NESTING = 8

_SCHEMA: Rule = ('a JSON Schema, such as {"type": "string"}', OBJECT[1])
_TYPES = {"input": _SCHEMA, "output": _SCHEMA}
AnyFlow = TypeVar("AnyFlow", bound=Declaration)

FLOW_RULES: dict[str, Rule] = {
    "format": (str(FORMAT), lambda value: type(value) is int and value == FORMAT),
    "$schema": TEXT,
    "name": TEXT,
    "version": ('a string, such as "1"', TEXT[1]),
    "description": TEXT,
    "goal": TEXT,
    "prompts": ("an object of prompts by name", OBJECT[1]),
    "max_steps": whole(1, 1000),
    "skills": ("an object of skills by name", OBJECT[1]),
    "stages": ("an object of stages by name", OBJECT[1]),
    "routes": LIST,
    **_TYPES,
    **DEFAULT_RULES,
}
KINDS: dict[str, dict[str, Rule]] = {
    "function": {"function": TEXT, **WORK_RULES},
    "prompt": {**PROMPT_RULES, **_TYPES, **WORK_RULES},
    "pause": {"pause": ("true", lambda value: value is True), **_TYPES},
    "flow": {
        "flow": ("a flow's definition, or a given flow's name", lambda value: isinstance(value, dict | str)),
        "scope": ('"call", "compose" or "delegate"', lambda value: value in get_args(Scope)),
    },
}


def read_spec(kind: type[AnyFlow], spec: object, given: Mapping[str, Any]) -> AnyFlow:
    """`kind` is `Flow`, which imports this module."""
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and (callable(each) or isinstance(each, Declaration))
        for name, each in given.items()
    ):
        raise ConfigurationError('stages must be a dictionary of functions by name, as in {"send": send}.')
    found = Mistakes()
    data = read_document(spec, found)
    flow = _DefinitionReader(kind, given, found).flow(data, "", _Shared(), 1)
    if flow is None or found.lines:
        raise found.error()
    return flow


@dataclass(frozen=True, slots=True)
class _Shared:
    """What a flow gives its stages, and the sub-flows that are written out inside it."""

    skills: Mapping[str, Skill] = field(default_factory=dict)
    prompts: Mapping[str, str] = field(default_factory=dict)
    goal: str = ""


class _DefinitionReader(Generic[AnyFlow]):
    def __init__(self, kind: type[AnyFlow], given: Mapping[str, Any], found: Mistakes) -> None:
        self._kind = kind
        self._given, self._found, self._schemas = dict(given), found, Schemas(found)
        self._stages = self._routes = 0
        self._used_prompts: set[str] = set()

    def flow(self, data: Json, place: str, outer: _Shared, depth: int) -> AnyFlow | None:
        found, before = self._found, len(self._found.lines)
        fields = found.fields(place, data, FLOW_RULES, ("name", "stages", "routes"))
        stages, routes = fields.get("stages", {}), fields.get("routes", [])
        self._stages, self._routes = self._stages + len(stages), self._routes + len(routes)
        if self._stages > MAX_STAGES or self._routes > MAX_ROUTES or depth > MAX_NESTING:
            raise ConfigurationError(
                f"A flow definition may have at most {MAX_STAGES} stages, {MAX_ROUTES:,} routes and "
                f"{MAX_NESTING} levels of flows. Make it smaller."
            )
        flow = self._kind(
            fields.get("name", "unnamed"),
            input=self._schemas.type_of(fields, "input", place),
            output=self._schemas.type_of(fields, "output", place),
            validate=read_validator(fields, place, found),
            **{key: fields[key] for key in ("version", "max_steps", "retries", "timeout") if key in fields},
        )
        flow._spec, flow._given = data, self._given
        prompts = read_prompts(fields.get("prompts", {}), within(place, "prompts"), found)
        shared = _Shared(
            {**outer.skills, **read_skills(fields.get("skills", {}), within(place, "skills"), found)},
            {**outer.prompts, **prompts},
            fields.get("goal", outer.goal),
        )
        stages = {name: self._with_prompts(stage, shared.prompts) for name, stage in stages.items()}
        for name, stage in stages.items():
            if not self._stage(flow, name, stage, within(within(place, "stages"), name), shared, depth):
                flow._add(Pause(name, Any, Any))  # stands in, so that the routes can still be checked
        for position, each in enumerate(routes):
            if route := read_route(each, stages, within(within(place, "routes"), position), found):
                flow._routes.append(route)
        if "stages" in fields and "routes" in fields:
            self._check_graph(flow, stages, place)
        if len(found.lines) == before and (graph := flow._built) is not None:
            flow._doubts = [
                *ruled_out({**data, "stages": stages}, graph, place),
                *(
                    f"{within(within(place, 'prompts'), name)}: No stage uses this. Check its spelling "
                    "in the stages, since an unknown name is sent as the prompt."
                    for name in prompts
                    if name not in self._used_prompts
                ),
            ]
            flow._built = replace(graph, doubts=(*flow._doubts, *graph.doubts))
        return flow if len(found.lines) == before else None

    def _with_prompts(self, stage: Json, prompts: Mapping[str, str]) -> Json:
        """The stage, with the text in place of each name of a prompt."""
        if not isinstance(stage, dict):
            return stage
        keys = [
            key for key in ("prompt", "system") if isinstance(stage.get(key), str) and stage[key] in prompts
        ]
        self._used_prompts.update(stage[key] for key in keys)
        return stage | {key: prompts[stage[key]] for key in keys}

    def _stage(
        self, flow: Declaration, name: str, data: Json, place: str, shared: _Shared, depth: int
    ) -> bool:
        """Whether it could be added."""
        found = self._found
        data = {"function": data} if isinstance(data, str) else data
        kinds = [kind for kind in KINDS if isinstance(data, dict) and kind in data]
        if len(kinds) != 1:
            found.add(place, f"A stage is a function's name, or has just one of: {', '.join(KINDS)}.")
            if isinstance(data, dict):
                keys = ["description", *(key for rules in KINDS.values() for key in rules)]
                found.fields(place, data, dict.fromkeys(keys, ANYTHING))
            return False
        kind = kinds[0]
        fields = found.fields(place, data, {**KINDS[kind], "description": TEXT})
        input = self._schemas.type_of(fields, "input", place)
        output = self._schemas.type_of(fields, "output", place, str if kind == "prompt" else Any)
        if kind == "pause":
            flow._add(Pause(name, input, output))
            return True
        made: Any
        if kind == "prompt":
            made = prompt_function(name, fields, shared.goal, input, output, place, found)
        elif isinstance(fields.get(kind), dict):
            made = self.flow(fields[kind], within(place, kind), shared, depth + 1)
        else:
            made = self._named(kind, fields.get(kind), within(place, kind))
        if isinstance(made, Declaration):
            flow._add(SubFlow(name or made.name, made, fields.get("scope", "call")))
            return True
        own = made._settings if isinstance(made, Stage) else StageSettings()
        settings = read_settings(fields, own, shared.skills, place, found)
        if made is not None:
            flow._add(Stage(name, unwrapped(made), settings))
        return made is not None

    def _named(self, kind: str, name: str | None, place: str) -> Any:
        known = {
            key: each
            for key, each in self._given.items()
            if isinstance(each, Declaration) == (kind == "flow")
        }
        if name is not None and name not in known:
            self._found.unknown(place, f"given {kind}", name, known)
        return known.get(name or "")

    def _check_graph(self, flow: Declaration, stages: Mapping[str, Json], place: str) -> None:
        problems: list[str] = []
        graph = _build(flow, (), problems)
        flow._built = None if problems else graph
        for problem in problems:
            subject, _, rest = _in_json_terms(problem).partition(": ")
            if rest and subject in stages:
                self._found.add(within(within(place, "stages"), subject), rest)
            elif rest and subject.startswith(f"{within(place, 'routes')}["):
                self._found.add(subject, rest)
            else:
                self._found.add(place, _in_json_terms(problem))


def _in_json_terms(problem: str) -> str:
    """The graph's own mistakes are worded for Python."""
    problem = problem.replace("flow.route(START, to=...)", "a route from START")
    problem = problem.replace(", so pass name=", "").replace("rerun=False", '"rerun": false')
    return re.sub(r"\b(to|join|each|send|pick|limit)=", r'"\1"', problem)

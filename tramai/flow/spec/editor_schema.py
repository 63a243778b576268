"""The JSON Schema of a definition, for editors. Its keys come from the rules that the reader checks."""

from collections.abc import Mapping
from typing import get_args

from tramai.flow.define.nodes import Scope
from tramai.flow.spec import conditions, reader, routes, stages
from tramai.flow.spec.document import FORMAT
from tramai.flow.spec.mistakes import ANYTHING, FLAG, NAMES, TEXT, Rule
from tramai.flow.values import Json

_TEXT: Json = {"type": "string"}
_TEXTS: Json = {"type": "array", "items": _TEXT}
_WHOLE: Json = {"type": "integer"}
_NUMBER: Json = {"type": "number"}
_OBJECT: Json = {"type": "object"}
_ONE_OR_MORE: Json = {"anyOf": [_TEXT, _TEXTS]}
_CONDITION: Json = {"$ref": "#/$defs/condition"}
_CONDITIONS: Json = {"type": "array", "items": _CONDITION, "minItems": 1}
_VALUE: Json = {"description": 'A path, {"$value": constant}, or a list or an object of these.'}
_BY_RULE: Mapping[Rule, Json] = {TEXT: _TEXT, FLAG: {"type": "boolean"}, NAMES: _TEXTS}
_BY_KEY: Mapping[str, Json] = {
    **dict.fromkeys(("max_steps", "retries", "max_tokens", "notes", "limit"), _WHOLE),
    **dict.fromkeys(("max_tool_rounds", "max_repairs"), _WHOLE),
    **dict.fromkeys(("timeout", "temperature"), _NUMBER),
    **dict.fromkeys(("input", "output", "session"), _OBJECT),
    **dict.fromkeys(("model", "to"), _ONE_OR_MORE),
    **dict.fromkeys(("validate", "when", "not"), _CONDITION),
    **dict.fromkeys(("all", "any"), _CONDITIONS),
    **dict.fromkeys(("send", "remember", "each", "pick"), _VALUE),
    "format": {"const": FORMAT},
    "version": _TEXT,
    "pause": {"const": True},
    "scope": {"enum": list(get_args(Scope))},
    "flow": {"anyOf": [_TEXT, {"$ref": "#"}]},
    "on_error": {"anyOf": [{"type": "boolean"}, _TEXT, _TEXTS]},
    "op": {"enum": list(conditions.OPS)},
    "prompts": {"type": "object", "additionalProperties": _TEXT},
    "stages": {"type": "object", "additionalProperties": {"$ref": "#/$defs/stage"}},
    "routes": {"type": "array", "items": {"$ref": "#/$defs/route"}},
}


def definition_schema() -> Json:
    """It knows keys and their types. Only reading a definition checks its names, paths and graph."""
    flow = _object(reader.FLOW_RULES, "name", "stages", "routes")
    flow["properties"]["skills"] |= {
        "type": "object",
        "additionalProperties": _object(stages.SKILL_RULES, "instructions"),
    }
    kinds = [_object({**rules, "description": TEXT}, kind) for kind, rules in reader.KINDS.items()]
    groups = [_object({group: ANYTHING}, group) for group in ("all", "any", "not")]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",  # the newest that all editors know
        "title": "A tramai flow",
        **flow,
        "$defs": {
            "stage": {"anyOf": [{**_TEXT, "description": "The name of a given function."}, *kinds]},
            "route": _object(routes.RULES, "from", "to"),
            "condition": {"anyOf": [_object(conditions.RULES, "op"), *groups]},
        },
    }


def _object(rules: Mapping[str, Rule], *required: str) -> Json:
    properties = {
        key: {
            "description": f"{rule[0][0].upper()}{rule[0][1:]}.",
            **_BY_KEY.get(key, _BY_RULE.get(rule, {})),
        }
        for key, rule in rules.items()
    }
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }

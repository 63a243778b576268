"""Reads a final tool's result as the method's answer."""

import json
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import to_json

from tramai.core.messages import Message
from tramai.engine.call import Call
from tramai.engine.turn.answer import run_reader, run_validators
from tramai.tools.running import ToolOutcome


async def read_result(call: Call, outcome: ToolOutcome, told: Message) -> tuple[str, Any]:
    """The answer as JSON, and its value. `told` is the result after the interceptors. Raises `ValueError`.

    The JSON that a model is shown has serialization aliases and computed fields, and lacks excluded fields
    and secrets. So where the tool returned models of the method's own type, those objects are the answer.
    """
    if told.attachments:
        raise ValueError("An attachment cannot be the answer.")
    output, returned = call.binding.output, outcome.value
    is_own = told.content == outcome.text and output.custom is None and _are_models_of(output.type, returned)
    if is_own:
        encoded = to_json(returned, by_alias=False, round_trip=True).decode()
    else:
        encoded = told.content if outcome.is_json else json.dumps(told.content, ensure_ascii=False)
    value = await run_reader(call, len(encoded), output.validate, encoded)
    if is_own and isinstance(value, list if isinstance(returned, list) else BaseModel):
        value = returned
    await run_validators(call, value)
    return encoded, value


def _are_models_of(hint: Any, value: Any) -> bool:
    models = value if type(value) is list else [value]
    return bool(models) and all(_is_validated_model(each) and _names(hint, type(each)) for each in models)


def _is_validated_model(value: Any) -> bool:
    """A SQLModel table validates nothing when it is made."""
    return isinstance(value, BaseModel) and not value.model_config.get("table")


def _names(hint: Any, kind: type) -> bool:
    return hint is kind or any(_names(each, kind) for each in get_args(hint))

"""The `state` of an `ApprovalRequired`: a turn, and which call it belongs to."""

import json
from dataclasses import dataclass, field
from functools import cache

from pydantic import TypeAdapter, ValidationError

from tramai.core.errors import StoreError
from tramai.engine.call import Call
from tramai.engine.turn.saving.codec import VERSION, read_turn
from tramai.engine.turn.saving.writing import written
from tramai.engine.turn_state import Turn

_FORMAT = "tramai-turn"


@dataclass(frozen=True, slots=True)
class Owner:
    """The call that paused."""

    service: str
    method: str
    namespace: str | None
    conversation_id: str | None
    defaulted: list[str] = field(default_factory=list)  # the parameters that it left at their defaults
    had_api_keys: bool = False


async def write_state(call: Call, turn: Turn) -> str:
    operation = call.binding.operation
    parameters = operation.signature.parameters.values()
    owner = Owner(
        operation.service,
        operation.name,
        call.options.namespace,
        call.conversation_id,
        [
            each.name
            for each in parameters
            if each.name in call.arguments and call.arguments[each.name] is each.default
        ],
        had_api_keys=call.options.api_keys is not None,
    )
    state = {"format": _FORMAT, "version": VERSION, "call": _owners().dump_python(owner)}
    return json.dumps({**state, "turn": await written(call, turn)}, separators=(",", ":"))


def read_state(state: str | bytes) -> tuple[Owner, Turn]:
    try:
        match json.loads(state):
            case {"version": int(version)} if version > VERSION:
                raise StoreError(
                    f"This state has the newer version {version}, and this release reads version {VERSION}. "
                    "Upgrade tramai."
                )
            case {"format": name, "version": 1, "call": call, "turn": dict(data)} if name == _FORMAT:
                owner, turn = _owners().validate_python(call), read_turn(data)
            case _:
                raise ValueError("it is not the state of a paused call")
        if not _waits(turn):
            raise ValueError("no tool call in it waits for approval")
    except (ValueError, RecursionError) as error:
        cause = "it does not say whose it is" if isinstance(error, ValidationError) else error
        raise StoreError(
            f"This state is damaged ({cause}). Pass the `state` of an ApprovalRequired, whole and unchanged."
        ) from None
    return owner, turn


def waiting_ids(turn: Turn) -> list[str]:
    return [id for id, answer in turn.round.approvals.items() if answer is None] if turn.round else []


def _waits(turn: Turn) -> bool:
    ids = set(waiting_ids(turn))
    asked = {each.id for each in turn.open_reply.tool_calls} if turn.open_reply else set()
    return bool(ids) and turn.round is not None and ids <= asked & turn.round.shown.keys()


@cache
def _owners() -> TypeAdapter[Owner]:
    return TypeAdapter(Owner)

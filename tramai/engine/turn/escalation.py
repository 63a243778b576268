"""`escalate_to`: once in a turn, a reply that will not do is asked afresh of a better model."""

from collections.abc import Sequence

from tramai.engine.call import Call
from tramai.engine.routes.route import Route
from tramai.engine.turn_state import Turn


def current_routes(call: Call, turn: Turn) -> Sequence[Route]:
    return (turn.escalated and call.binding.escalation) or call.binding.routes


async def escalate(call: Call, turn: Turn, kind: str, reason: str) -> bool:
    """Hand the rest of the turn over, if that can still be done. The reply is not added to the turn."""
    if turn.escalated or not call.binding.escalation:
        return False
    if (events := call.events) is not None:
        await events.caught_up(call.deadline)
        if events.yielded and not events.shows_all:
            return False
        events.why_again = reason
    turn.escalated = True
    call.observers.event(
        "route.escalated", route=call.tally.route, to=call.binding.escalation[0].name, reason=kind
    )
    return True

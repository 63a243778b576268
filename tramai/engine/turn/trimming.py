"""A conversation that has outgrown the model's window leaves out its oldest turns. The store keeps them."""

from tramai.core.errors import ContextWindowError, RoutesExhaustedError
from tramai.core.messages import neutral, split_turns
from tramai.engine.call import Call
from tramai.engine.turn_state import Turn


def is_too_long(error: Exception) -> bool:
    causes = error.errors if isinstance(error, RoutesExhaustedError) else [error]
    return any(isinstance(each, ContextWindowError) for each in causes)


async def trim(call: Call, turn: Turn) -> bool:
    """Leave out the older half of the recalled turns. False if the request cannot be tried again."""
    if not turn.recalled:
        return False
    if (events := call.events) is not None:
        await events.caught_up(call.deadline)
        if events.reply_yielded and not events.shows_all:
            return False
        events.why_again = "The conversation was too long for the model."
    start = turn.recalled_at
    turns = split_turns(turn.messages[start : start + turn.recalled])
    dropped = turns[: (len(turns) + 1) // 2]  # halving, since each try is a request
    count = sum(map(len, dropped))
    del turn.messages[start : start + count]
    turn.recalled -= count
    # Signed thinking is bound to the messages before it, so a vendor would now refuse it.
    plain = {id(each): neutral(each) for each in turn.messages}
    turn.kept[:] = [plain.get(id(each), each) for each in turn.kept]
    turn.messages[:] = [plain[id(each)] for each in turn.messages]
    call.observers.event("memory.trimmed", dropped=len(dropped), kept=len(turns) - len(dropped))
    return True

"""Takes up a turn that was written down, and leaves one that failed fit to be taken up."""

from dataclasses import replace

from tramai.engine.call import Call
from tramai.engine.scope import CallRecord
from tramai.engine.turn.ending import show
from tramai.engine.turn.vendor_pause import whole_text
from tramai.engine.turn_state import Turn


def take_up(call: Call, turn: Turn) -> None:
    """Give the call what its earlier parts had."""
    call.tally.before, call.tally.citations = (turn.total_usage, turn.total_cost), turn.citations
    if call.sources is not None:
        call.sources.add(turn.quotable)


async def recorded_turn(call: Call, record: CallRecord) -> Turn | None:
    """The turn of an earlier attempt, unless nothing of it stands. A stream is given its text again."""
    turn = record.turn
    if turn is None or not (turn.rounds or turn.repairs or turn.open_reply or turn.answer is not None):
        return None
    take_up(call, turn)
    texts = [] if turn.open_reply is None else [whole_text(call, turn, turn.open_reply)]
    if call.binding.operation.returns.stream in ("text", "chunks"):  # these yield the text of every round
        texts[:0] = [each.content for each in turn.kept if each.tool_calls]
    for text in texts:
        await show(call, text, call.binding.output.format(turn.mode))
    return turn


def inherit_results(turn: Turn, record: CallRecord) -> None:
    """No model of this turn asked for them, so whichever asks is given them."""
    turn.tool_results |= {key: replace(result, askers=[]) for key, result in record.earlier_results.items()}


def back_to_last_tool(turn: Turn) -> None:
    """After a failure, drop the replies and repairs that led to it, or the next attempt would end alike."""
    if turn.answer is not None or (turn.open_reply is not None and turn.open_reply.tool_calls):
        return
    last = max(
        (n for n, each in enumerate(turn.messages) if turn.kept and each is turn.kept[-1]), default=None
    )
    if last is not None:
        del turn.messages[last + 1 :]
    turn.open_reply = None
    turn.repairs = max(
        (repairs for each in turn.tool_results.values() for repairs, _ in each.askers), default=0
    )

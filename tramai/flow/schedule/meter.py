"""Bounds a whole run of a flow from data. `max_steps` counts one path, and forks multiply paths."""

from pydantic_core import to_json

from tramai.flow.results import Failure
from tramai.flow.schedule.routing import Move, StepFailed
from tramai.flow.values import Json

MAX_STEPS = 10_000
MAX_NOTES = 10_000
MAX_BYTES = 100_000_000


class Meter:
    def __init__(self) -> None:
        self._steps = self._notes = self._bytes = 0
        self._charged: set[str] = set()  # a branch that has waited is walked again

    def charge(self, step_id: str, produced: Json, move: Move | None) -> None:
        """Count a step's result, and the steps that it leads to before they begin."""
        if step_id in self._charged:
            return
        self._charged.add(step_id)
        values = [produced]
        if move is not None:
            self._steps += len(move.sends) + (move.join is not None)
            self._notes += len(move.notes)
            values += [move.notes, *(value for _, value in move.sends)]
        for value in values:
            self._bytes += len(to_json(value))
            for used, most, what in (
                (self._steps, MAX_STEPS, "steps"),
                (self._notes, MAX_NOTES, "notes"),
                (self._bytes, MAX_BYTES, "bytes of values"),
            ):
                if used > most:
                    message = f"A run of a flow from data may have {most:,} {what} in all. Split the job."
                    raise StepFailed(Failure("max_steps", step_id, message))

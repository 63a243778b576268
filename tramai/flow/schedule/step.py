"""What the scheduler hands over to have one stage run. All of it is JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tramai.flow.values import Json


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    run_id: str
    session_id: str | None
    recording: str
    id: str
    stage: str  # its path through any sub-flows
    visit: int
    input: Json
    flow_input: Json
    received: Json
    received_by: str  # the stage, in the same flow, whose input `received` is
    notes: tuple[Json, ...]
    session: Mapping[str, Json]
    checkpoints: tuple[Json, ...] = ()  # the data of its `step.checkpoint` events from when it ran before
    answers: Mapping[str, bool] = field(default_factory=dict)  # to the requests that it made then
    force: bool = False  # whether what has an unknown outcome may run again

    def uses_checkpoints(self, setting: bool) -> bool:
        """One that has recorded some goes on from them, even if a deploy has dropped the setting."""
        return setting or bool(self.checkpoints)

"""Where a moment lies on the page. Time in which nothing ran is cut to a narrow gap."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from tramai.flow.events import STATUS_AFTER, Event

_GAP, _ALL_GAPS = 6.0, 30.0  # percent of the width


class Moment(NamedTuple):
    stretch: int
    time: float


class Gap(NamedTuple):
    """`after` is the run's status when it began: "running" means that the process was lost."""

    after: str
    seconds: float
    ended_by: Event
    x: float
    width: float


class Timeline:
    """A stretch lasts from a start or a resume to the last event before the next."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.moments: list[Moment] = []  # of each event
        self._starts: list[float] = []
        self._ends: list[float] = []
        breaks, status = [], "new"
        for event in events:
            if event.kind == "run.migrated":  # it may come in the middle of a wait
                self.moments.append(self.end_of(-1))
                continue
            # A cancellation without notes was written from outside, when no process had the run.
            from_outside = event.kind == "run.cancelled" and "notes" not in event.data
            if event.kind == "run.resumed" or from_outside or status != "running":
                breaks.append(
                    ("submitted" if len(self.moments) == 1 and status == "running" else status, event)
                )
                self._starts.append(event.time)
                self._ends.append(event.time)
            status = STATUS_AFTER.get(event.kind, status)
            time = max(event.time, self._starts[-1])  # machines' clocks differ
            self._ends[-1] = max(self._ends[-1], time)
            self.moments.append(Moment(len(self._starts) - 1, time))
        lengths = (end - start for start, end in zip(self._starts, self._ends, strict=True))
        self._before = list(accumulate(lengths, initial=0.0))
        self.working, self.elapsed = self._before[-1], max(self._ends) - self._starts[0]
        self._gap = min(_GAP, _ALL_GAPS / len(breaks))
        self._scale = (100 - self._gap * (len(breaks) - 1)) / (self.working or 1)
        self.gaps = [
            Gap(after, max(0, event.time - self._ends[n]), event, self.x(self.end_of(n)), self._gap)
            for n, (after, event) in enumerate(breaks[1:])
        ]

    def end_of(self, stretch: int) -> Moment:
        return Moment(stretch % len(self._ends), self._ends[stretch])

    def worked(self, moment: Moment) -> float:
        """The seconds of running up to `moment`."""
        return self._before[moment.stretch] + moment.time - self._starts[moment.stretch]

    def x(self, moment: Moment) -> float:
        return self.worked(moment) * self._scale + moment.stretch * self._gap

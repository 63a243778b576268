"""Steps that wait for an answer or a time, and the events that end their wait."""

from collections.abc import Callable, Iterable
from dataclasses import asdict

from tramai.flow.events import Event
from tramai.flow.results import Failure
from tramai.flow.schedule.history import History, request_id
from tramai.flow.values import restored, stored


class Waiting(Exception):
    """A branch can go no further until one of these requests or sleeps is over."""

    def __init__(self, ids: list[str]) -> None:
        self.ids = ids


class Wakers:
    """What to call when a wait is over, for the branches that wait while others run."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._callbacks: dict[str, Callable[[], None]] = {}

    def is_over(self, ids: list[str]) -> bool:
        return not all(map(self._history.is_waiting, ids))

    def when_over(self, ids: list[str], callback: Callable[[], None]) -> None:
        if self.is_over(ids):
            callback()
        else:
            self._callbacks.update(dict.fromkeys(ids, callback))

    def wake(self, id: str) -> None:
        if callback := self._callbacks.pop(id, None):
            callback()


def is_due(event: Event, now: float) -> bool:
    return "due" in event.data and now >= event.data["due"]


def arrivals(history: History, answers: Iterable[Event], now: float) -> list[Event]:
    """The events that end waits. An answer was accepted in time, so it wins however late it is taken up."""
    first: dict[str, Event] = {}
    for answer in answers:
        if (id := request_id(answer)) in history.requests:
            first.setdefault(id, answer)
    events = list(first.values())
    for id, request in history.requests.items():
        if id not in first and is_due(request, now):
            failure = Failure("timeout", id, "Nobody answered before the pause's timeout.", True)
            events.append(Event("step.failed", now, id, request.stage, {"failure": asdict(failure)}))
    for id, sleep in history.sleeps.items():
        if is_due(sleep, now):
            output = stored("output", restored(sleep.data, "value"))
            events.append(Event("step.completed", now, id, sleep.stage, output))
    return events

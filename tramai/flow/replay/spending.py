"""Where a run's time and money went."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tramai.core.usage import total_cost
from tramai.flow.events import failed_tools
from tramai.flow.replay.steps import StepRecord
from tramai.flow.values import Json


@dataclass(slots=True)
class Spent:
    tokens: int = 0
    cost: float | None = 0.0

    def add(self, tokens: int, cost: float | None) -> None:
        self.tokens, self.cost = self.tokens + tokens, total_cost([self.cost, cost])


class Timed(NamedTuple):
    """A request or a tool. `start` is in seconds from its step's start, if the journal has that."""

    name: str
    outcome: str
    is_failure: bool
    start: float | None
    duration: float
    details: str


def by_stage(steps: Iterable[StepRecord]) -> list[tuple[str, Spent]]:
    totals = defaultdict[str, Spent](Spent)
    for step in steps:
        if any("usage" in event.data for event in step.events):  # so not a sub-flow, which sums its steps
            totals[step.stage].add(step.tokens, step.cost)
    return _dearest_first(totals)


def by_model(steps: Iterable[StepRecord]) -> list[tuple[str, Spent]]:
    """The first release kept a model's name only with a recorded call."""
    totals = defaultdict[str, Spent](Spent)
    for step in steps:
        summed = [each for event in step.events for each in event.data.get("models", {}).items()]
        for model, spent in summed:
            totals[model].add(spent["tokens"], spent["cost"])
        for call in () if summed else _calls(step):
            totals[call["route"] or "unknown"].add(_tokens(call["usage"]), call["cost"])
    return _dearest_first(totals)


def timed_rows(step: StepRecord) -> list[Timed]:
    rows = [row for call in _calls(step) for row in _rows_of(call, step.spans[0].start.time)]
    return rows if any(row.start is None for row in rows) else sorted(rows, key=lambda row: row.start or 0)


def _rows_of(call: Json, began: float) -> Iterator[Timed]:
    name = f"{call['service']}.{call['method']}"
    if not call.get("requests"):
        outcome = call["error"] or ("from the cache" if call["cached"] else "ok")
        start = max(call["started_at"] - began, 0) if "started_at" in call else None
        yield Timed(name, outcome, bool(call["error"]), start, call["duration"], call["route"] or "")
    has_failed = False
    for request in call.get("requests", ()):
        settings = [f"{key} {_words(value)}" for key, value in request["settings"].items()]
        details = " · ".join([request["route"], *settings])
        is_retry, has_failed = has_failed, request["outcome"] != "ok"
        start = max(request["started_at"] - began, 0)
        title = f"{name}, retry" if is_retry else name
        yield Timed(title, request["outcome"], has_failed, start, request["duration"], details)
    for tool in call["tools"]:
        start = max(tool["started_at"] - began, 0) if "started_at" in call else None
        is_failure = tool["tool"] in failed_tools([tool])
        yield Timed(f"tool {tool['tool']}", tool["outcome"], is_failure, start, tool["duration"], "")


def _words(value: Json) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _calls(step: StepRecord) -> list[Json]:
    return [event.data for event in step.events if event.kind == "model.called"]


def _tokens(usage: Json) -> int:
    return int(usage["input_tokens"] + usage["output_tokens"])


def _dearest_first(totals: dict[str, Spent]) -> list[tuple[str, Spent]]:
    return sorted(totals.items(), key=lambda each: (each[1].cost or 0, each[1].tokens), reverse=True)

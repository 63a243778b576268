"""A batch's progress bar, which counts as an observer of its calls."""

import sys
from importlib.util import find_spec

from tramai.concurrency.forks import STATE_LOCK
from tramai.core.extras import require
from tramai.core.plugins import CallContext, Observation
from tramai.core.results import CallReport
from tramai.core.usage import total_cost


def is_wanted(progress: bool | None) -> bool:
    if progress is None:
        return sys.stderr is not None and sys.stderr.isatty() and find_spec("tqdm") is not None
    if progress:
        require("progress", "A progress bar", "tqdm")
    return progress


class Progress(Observation):
    def __init__(self, total: int | None) -> None:
        from tqdm import tqdm

        self._bar = tqdm(total=total, unit="item", dynamic_ncols=True)
        self._failed = self._tokens = 0
        self._cost: float | None = 0.0

    def on_call_started(self, context: CallContext) -> Observation:
        return self

    def on_call_completed(self, report: CallReport) -> None:
        cost = None if self._cost is None else report.cost
        with STATE_LOCK:
            self._tokens += report.usage.total_tokens
            self._cost = total_cost([self._cost, cost])

    def advance(self, *, failed: bool) -> None:
        self._failed += failed
        cost = "" if self._cost is None else f", ${self._cost:.4f}"
        self._bar.set_postfix_str(f"{self._failed} failed, {self._tokens:,} tokens{cost}", refresh=False)
        self._bar.update()

    def close(self) -> None:
        self._bar.close()

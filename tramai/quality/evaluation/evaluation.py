"""`Evaluation`: what `evaluate` gives."""

import html
import os

from tramai.core import logs
from tramai.core.errors import ConfigurationError
from tramai.core.extras import require
from tramai.quality.evaluation import stored, views
from tramai.quality.evaluation.comparison import Comparison, compare, paired
from tramai.quality.evaluation.measurement import Measurement
from tramai.quality.paths import given_path

_LOSSES_SHOWN = 20


class Evaluation:
    """How a method did on cases. `evaluate` and `Evaluation.load` make one, and `str()` sums it up.

    Attributes:
        score: The mean over cases, with its 95% Clopper-Pearson interval.
        fields: The score of each field by its path, such as "lines.price".
        trivial: The score of always giving the commonest answer.
        cost: US dollars for all calls, or `None` if a price is unknown.
        usage: The tokens of all calls.
        latency: The median seconds of a call.
        outcomes: One for each case, in the cases' order.
        left_out: The count of cases that were not run, as a tuning holds them.
    """

    def __init__(self, measured: Measurement, /) -> None:
        self._measured = measured
        self.score, self.fields, self.trivial = measured.score, measured.fields, measured.trivial
        self.cost, self.usage, self.latency = measured.cost, measured.usage, measured.latency
        self.outcomes = [row.outcome for row in measured.rows]
        self.left_out = measured.left_out

    def compare(self, other: "Evaluation") -> Comparison:
        """Compare case by case, which shows far smaller differences than the two scores' intervals do.

        Args:
            other: An evaluation on the same cases, in any order. Those that a tuning holds are dropped.

        Returns:
            The difference and its verdict, where "better" means that this one is.

        Raises:
            ConfigurationError: The two have different cases.
        """
        return compare(self._measured, _measurement(other))

    def assert_no_worse_than(self, other_or_path: "Evaluation | str | os.PathLike[str]") -> None:
        """A gate for a test. It passes on "unclear", and then logs the loss that it cannot rule out.

        Args:
            other_or_path: The baseline, or the file that it was saved in.

        Raises:
            AssertionError: This one is worse. The message has the cases that were lost.
            ConfigurationError: The two have different cases.
            StoreError: The file cannot be read.
        """
        __tracebackhide__ = True  # pytest then points at the test's own line
        other = other_or_path
        baseline = _measurement(self.load(other) if isinstance(other, str | os.PathLike) else other)
        result = compare(self._measured, baseline)
        if result.verdict == "worse":
            pairs = paired(self._measured, baseline)
            lost = [ours for ours, theirs in pairs if ours.outcome.score < theirs.outcome.score]
            raise AssertionError(
                f"{self._measured.method} is {result}. It won {result.wins} cases, and lost these "
                f"{result.losses}:\n{views.listed(lost, _LOSSES_SHOWN)}"
            )
        if result.verdict == "unclear":
            points = round(-100 * result.difference.low, 1)
            logs.log(logs.WARNING, "evaluation.unclear", method=self._measured.method, possible_loss=points)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON. It holds the cases and the answers, which no interceptor has seen to.

        Args:
            path: The file, which is replaced whole or not at all.

        Raises:
            StoreError: It cannot be written.
        """
        stored.save(self._measured, given_path("path", path))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Evaluation":
        """Read what `save` wrote. Cases and values are then JSON data, and reports have only the route.

        Args:
            path: The file.

        Raises:
            StoreError: It is missing, damaged or from a newer release.
        """
        require("eval", "An evaluation", "scipy")
        return cls(stored.load(given_path("path", path)))

    def to_html(self, *others: "Evaluation") -> str:
        """The text of one page that works offline. It holds the wrong cases as they were given.

        Args:
            others: Evaluations to show beside this one. Each is compared with it.
        """
        return views.page([self._measured, *map(_measurement, others)])

    def _repr_html_(self) -> str:
        # A frame keeps the page's style and policy from the notebook's own.
        page = html.escape(self.to_html())
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:600px;border:0"></iframe>'

    def __str__(self) -> str:
        return views.summary(self._measured)

    def __repr__(self) -> str:
        return f"<Evaluation of {self._measured.method}: {self.score} of {len(self.outcomes):,} cases>"


def _measurement(evaluation: object) -> Measurement:
    if not isinstance(evaluation, Evaluation):
        raise ConfigurationError(
            f"An Evaluation is needed here, not {type(evaluation).__name__}. "
            "For a saved one, pass Evaluation.load(path)."
        )
    return evaluation._measured

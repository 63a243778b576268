"""`Tuning`: what `tune` gives, and what an engine takes."""

import os

from tramai.core.extras import require
from tramai.learned.tuned import Tuned
from tramai.quality.paths import given_path
from tramai.quality.statistics import Estimate
from tramai.quality.tuning.findings import Findings
from tramai.quality.tuning.page import page
from tramai.quality.tuning.summary import summary


class Tuning:
    """What was learned from one method's cases. `str()` gives its summary.

        tune(desk.classify, cases).save("tuned/classify")
        engine = TramaiEngine(tunings=[Tuning.load("tuned/classify")])

    It never changes, so any number of engines and threads may share it.
    """

    def __init__(self, _tuned: Tuned, _findings: Findings, /) -> None:
        self._tuned, self._findings = _tuned, _findings

    @property
    def coverage(self) -> Estimate:
        """The share of calls that the learned tier answers. It is 0 if the promise could not be shown."""
        return self._findings.coverage

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write JSON that a person can review, with the weights beside it.

        It holds the cases as the interceptors left them. An earlier tuning there is replaced in one step.

        Args:
            folder: Where to write. It is made if need be.

        Raises:
            StoreError: The folder cannot be written, or holds a tuning of a newer format.
        """
        from tramai.quality.tuning import files

        files.save(given_path("folder", folder), self._tuned, self._findings)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Tuning":
        """Read what `save` wrote. Nothing is fitted or embedded, and no code in it is run.

        Args:
            folder: The folder that was given to `save`.

        Raises:
            StoreError: It is missing or damaged, or has a newer format.
            ConfigurationError: The extra `tuning` is not installed.
        """
        require("tuning", "A tuning", "numpy")
        from tramai.quality.tuning import files

        return cls(*files.load(given_path("folder", folder)))

    def to_html(self) -> str:
        """The text of a page that works offline: the summary, and a plot of accuracy against coverage."""
        return page(self._tuned, self._findings)

    def __str__(self) -> str:
        return summary(self._tuned, self._findings)

    def __repr__(self) -> str:
        return f"<Tuning of {self._tuned.terms.method}, coverage {self.coverage.value:.1%}>"

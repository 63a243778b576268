"""A tuning as a page: its summary, and a plot of accuracy against coverage."""

import math

from tramai.learned.tuned import Tuned
from tramai.pages import render_page
from tramai.quality.tuning.findings import Findings
from tramai.quality.tuning.summary import measure, statements, suspect_rows

# The plot's area inside its drawing.
_LEFT, _TOP, _WIDTH, _HEIGHT = 56, 12, 560, 260


def page(tuned: Tuned, findings: Findings) -> str:
    lowest = min(findings.accuracy, *(accuracy for _, accuracy in findings.curve), 0.99)
    step = next(each for each in (0.01, 0.02, 0.05, 0.1, 0.25) if 1 - lowest < 5 * each)
    steps = min(math.floor((1 - lowest) / step + 1e-9) + 1, round(1 / step))

    def x(coverage: float) -> float:
        return round(_LEFT + coverage * _WIDTH, 1)

    def y(accuracy: float) -> float:
        return round(_TOP + (1 - accuracy) / (steps * step) * _HEIGHT, 1)

    answered = tuned.terms.baseline.answered
    return render_page(
        __package__,
        terms=tuned.terms,
        findings=findings,
        cases=len(tuned.cases),
        measure=measure(tuned),
        statements=statements(tuned, findings),
        suspects=suspect_rows(tuned, findings),
        line=" ".join(f"{x(coverage)},{y(accuracy)}" for coverage, accuracy in findings.curve),
        chosen=(x(findings.coverage.value), y(findings.right / answered)) if answered else None,
        target=y(findings.accuracy),
        columns=[(x(index / 5), f"{index / 5:.0%}") for index in range(6)],
        rows=[(y(1 - index * step), f"{1 - index * step:.0%}") for index in range(steps + 1)],
    )

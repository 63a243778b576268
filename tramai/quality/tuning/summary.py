"""A tuning in words."""

import json
from collections import Counter
from typing import Any

from tramai.learned.tuned import Tuned, input_text
from tramai.quality.tuning.findings import Findings

_FEW = 5  # cases of one label
_QUOTED = 100  # characters of a case


def summary(tuned: Tuned, findings: Findings) -> str:
    lines = [title(tuned), *statements(tuned, findings)]
    if suspects := suspect_rows(tuned, findings):
        lines.append("The classifier most surely disagrees with these cases, which may be mislabelled:")
        for text, given, predicted in suspects:
            start = text if len(text) <= _QUOTED else f"{text[:_QUOTED]}..."
            lines.append(f"  {start!r} has {given}, not {predicted}")
    return "\n".join(lines)


def title(tuned: Tuned) -> str:
    terms = tuned.terms
    scope = "" if terms.namespace is None else f" for the namespace {terms.namespace!r}"
    return f"{terms.method}, tuned{scope} on {len(tuned.cases):,} cases with {terms.embedding.name}"


def measure(tuned: Tuned) -> str:
    """A model's labels can be wrong, so matching them is not accuracy."""
    return "agreement" if any(each.by_model for each in tuned.cases) else "accuracy"


def statements(tuned: Tuned, findings: Findings) -> list[str]:
    lines = [_learned_tier(tuned, findings), _model_tier(tuned, findings)]
    if findings.classifier_alone is not None:
        lines.append(
            f"Answering every case, the classifier's {measure(tuned)} is {findings.classifier_alone:.1%}."
        )
    if findings.repeats:
        other = f", and {findings.conflicts:,} of them had another label" if findings.conflicts else ""
        lines.append(f"Left out: {findings.repeats:,} case(s) that repeat an earlier one{other}.")
    if skipped := len(tuned.cases) - len(tuned.index.vectors):
        lines.append(f"Blank or too long to embed: {skipped:,} case(s). Such calls skip the learned tier.")
    counts = Counter(_name(each.expected) for each in tuned.cases) if tuned.terms.labels else Counter()
    if rare := [f"{name} ({counts[name]})" for name in map(_name, tuned.terms.labels) if counts[name] < _FEW]:
        lines.append(
            f"Labels with fewer than {_FEW} cases (one with none is never learned): {', '.join(rare)}."
        )
    return lines


def suspect_rows(tuned: Tuned, findings: Findings) -> list[tuple[str, str, str]]:
    """The text, the given label and the predicted one."""
    cases = [(tuned.cases[each.case], each.predicted) for each in findings.suspects]
    return [(input_text(case.arguments), _name(case.expected), _name(other)) for case, other in cases]


def _learned_tier(tuned: Tuned, findings: Findings) -> str:
    if not tuned.terms.labels:
        return "Learned tier: none, as the method does not return a Literal, an enum or a bool."
    promise = f"{_percent(findings.accuracy)} {measure(tuned)} at {_percent(findings.confidence)} confidence"
    if (shortfall := findings.shortfall) is not None:
        return (
            f"Learned tier: none, so its coverage is 0. It could not show {promise}: {shortfall.reason}. "
            f"It needs about {shortfall.more_cases:,} more cases, or a lower target."
        )
    return (
        f"Learned tier: answers {findings.coverage} of calls, with at least {promise}, if the cases are a "
        f"random sample of the calls. Held out, {findings.right:,} of its {tuned.terms.baseline.answered:,} "
        "answers matched the label."
    )


def _model_tier(tuned: Tuned, findings: Findings) -> str:
    if tuned.terms.unsure == "raise":
        return "Other calls raise UnsureError."
    if (trial := findings.trial) is None:
        return "Other calls go to the model unchanged. There was no trial of examples."
    how = f"with the {tuned.terms.examples} nearest cases as examples" if trial.helps else "unchanged"
    cost = f" It cost ${trial.cost:.4f}." if trial.cost else ""
    return (
        f"Other calls go to the model {how}. In a trial on {trial.cases:,} cases it scored "
        f"{trial.with_examples:.1%} with examples and {trial.without:.1%} without"
        f"{'' if trial.helps else ', which does not show that they help'}.{cost}"
    )


def _name(label: Any) -> str:
    return label if isinstance(label, str) and label.isprintable() and label else json.dumps(label)


def _percent(share: float) -> str:
    return f"{share * 100:g}%"

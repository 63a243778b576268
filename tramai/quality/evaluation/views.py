"""An evaluation as text and as a page."""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tramai.core.errors import ConfigurationError
from tramai.pages import formats, render_page
from tramai.quality.cases.data import as_json, canonical
from tramai.quality.evaluation.comparison import Comparison, compare
from tramai.quality.evaluation.measurement import Measurement
from tramai.quality.evaluation.outcomes import Scored

_MOST_CONFUSIONS, _CASES_IN_TEXT, _CASES_IN_PAGE, _LONGEST_LABEL = 12, 5, 500, 60
# Controls, line breaks and halves of characters that `json` leaves as they are.
_UNSAFE = re.compile(r"[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def summary(measured: Measurement) -> str:
    cases, cost = len(measured.rows), formats.dollars(measured.cost)
    lines = [
        f"{measured.method} on {measured.setup}: {measured.score} of {cases:,} cases",
        f"Always giving the commonest answer would score {measured.trivial:.1%}.",
        f"Cost {cost}, {measured.usage.total_tokens:,} tokens, {formats.duration(measured.latency)} a call.",
        *notes(measured),
    ]
    if measured.fields:
        width = max(map(len, measured.fields))
        lines.append("Fields:")
        for path, each in measured.fields.items():
            lines.append(f"  {path:{width}}  {each.score}, {each.invented} invented, {each.missed} missed")
    if confused := confusions(measured):
        lines.append("Most confused:")
        lines += [f"  {n} x {_short(wanted)} taken for {_short(got)}" for (_, wanted, got), n in confused[:5]]
    if wrong := [row for row in measured.rows if row.outcome.score < 1]:
        lines += ["Wrong cases:", listed(wrong, _CASES_IN_TEXT)]
    return "\n".join(lines)


def notes(measured: Measurement) -> list[str]:
    failed = sum(row.outcome.error is not None for row in measured.rows)
    told = {
        f"{failed:,} of the cases got no valid answer, and scored 0 for it.": failed,
        f"Each case was called {measured.repeats} times.": measured.repeats > 1,
        f"{measured.left_out:,} cases were left out, as a tuning holds them.": measured.left_out,
        f"A model made {measured.by_model:,} of the labels, so this measures agreement.": measured.by_model,
    }
    return [note for note, applies in told.items() if applies]


def listed(rows: Sequence[Scored], most: int) -> str:
    lines = []
    for row in rows[:most]:
        lines.append(f"  {_short(json.loads(row.key), 160)}")
        if (error := row.outcome.error) is not None:
            lines.append(f"    {type(error).__name__}: {_short(str(error), 160)}")
            continue
        whole = [("", "wrong", row.expected, as_json(row.outcome.value))]
        for path, _, expected, value in row.faults[:5] or whole:
            lines.append(f"    {path and path + ': '}expected {_short(expected)}, got {_short(value)}")
    return "\n".join(lines + ([f"  and {len(rows) - most:,} more"] if len(rows) > most else []))


def _short(data: Any, length: int = 80) -> str:
    """As JSON, so that a case's text cannot break lines or steer a terminal."""
    text = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(data, ensure_ascii=False))
    return text if len(text) <= length else f"{text[:length]}..."


def confusions(measured: Measurement) -> list[tuple[tuple[str, Any, Any], int]]:
    """The commonest (path, expected, answer) among short values. In a field, once does not count."""
    pairs = Counter(
        (each.path, each.expected, each.value)
        for row in measured.rows
        for each in row.faults
        if each.verdict == "wrong" and _is_label(each.expected) and _is_label(each.value)
    )
    return [(key, n) for key, n in pairs.most_common(_MOST_CONFUSIONS) if n > 1 or not key[0]]


def _is_label(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, str) and len(value) <= _LONGEST_LABEL)


def page(all_measured: Sequence[Measurement]) -> str:
    first = all_measured[0]
    by_case = [{(row.key, canonical(row.expected)): row for row in each.rows} for each in all_measured[1:]]
    lines = [
        [row, *(each.get((row.key, canonical(row.expected))) for each in by_case)] if by_case else [row]
        for row in first.rows
    ]
    wrong = [line for line in lines if any(row and row.outcome.score < 1 for row in line)]
    # Cases on which the evaluations differ say the most, so they come first.
    wrong.sort(key=lambda line: len({row.outcome.score for row in line if row}) == 1)
    return render_page(
        __package__,
        all=all_measured,
        comparisons=[None, *(_compared(each, first) for each in all_measured[1:])],
        chart=_chart(all_measured) if by_case else None,
        paths=list(dict.fromkeys(path for each in all_measured for path in each.fields)),
        wrong=wrong[:_CASES_IN_PAGE],
        wrong_count=len(wrong),
        notes=notes,
        confusions=confusions,
        faulty_fields=lambda faults: {each.path.partition(".")[0] for each in faults},
        as_json=as_json,
        from_json=json.loads,
    )


def _compared(ours: Measurement, theirs: Measurement) -> Comparison | None:
    try:
        return compare(ours, theirs)
    except ConfigurationError:  # the page says that their cases differ
        return None


def _chart(all_measured: Sequence[Measurement]) -> dict[str, Any]:
    """Places from 0 to 1. Where a price is unknown or all are free, tokens stand in for the cost."""
    costs = [each.cost_per_call for each in all_measured]
    is_priced = None not in costs and any(costs)
    spent = [
        1000 * (cost or 0) if is_priced else each.usage.total_tokens / (len(each.rows) * each.repeats)
        for each, cost in zip(all_measured, costs, strict=True)
    ]
    step = 10 ** math.floor(math.log10(max(spent) or 1)) / 5  # so that the axis ends on a round number
    most = step * (max(spent) // step + 1)
    floor = min(math.floor(min(each.score.low for each in all_measured) * 5) / 5, 0.8)
    label = formats.dollars if is_priced else "{:,.0f}".format
    return {
        "unit": "Cost of 1,000 calls" if is_priced else "Tokens a call",
        "across": [(place, label(most * place)) for place in (0, 0.5, 1)],
        "up": [(place, f"{floor + (1 - floor) * place:.0%}") for place in (0, 0.5, 1)],
        "points": [
            (
                x / most,
                *((y - floor) / (1 - floor) for y in (each.score.value, each.score.low, each.score.high)),
            )
            for each, x in zip(all_measured, spent, strict=True)
        ],
    }

"""An evaluation's file: JSON with one line for each case, so that a diff shows the cases that changed."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from tramai.core import errors
from tramai.core.cases import Case
from tramai.core.errors import StoreError, TramaiError
from tramai.core.results import CallReport
from tramai.core.usage import Usage
from tramai.quality.cases.data import as_json
from tramai.quality.cases.scoring import Mark
from tramai.quality.evaluation.measurement import Measurement
from tramai.quality.evaluation.outcomes import FieldCount, Outcome, Scored

_FORMAT, _VERSION = "tramai.evaluation", 1


class _Row(BaseModel):
    arguments: dict[str, Any]
    expected: Any
    by_model: bool = False
    value: Any
    score: float = Field(ge=0, le=1)
    error: tuple[str, str] | None = None
    route: str | None
    fields: dict[str, FieldCount] = {}
    faults: list[Mark] = []


class _File(BaseModel):
    method: str
    setup: str
    left_out: int
    repeats: int = Field(ge=1)
    trivial: float
    usage: Usage
    cost: float | None
    latency: float
    held: list[str]
    cases: list[_Row] = Field(min_length=1)


def save(measured: Measurement, path: Path) -> None:
    head = {
        "format": _FORMAT,
        "version": _VERSION,
        "method": measured.method,
        "setup": measured.setup,
        "score": asdict(measured.score),  # for a reader: loading works it out again
        "trivial": measured.trivial,
        "repeats": measured.repeats,
        "left_out": measured.left_out,
        "usage": asdict(measured.usage),
        "cost": measured.cost,
        "latency": measured.latency,
    }
    parts = [f'  "{name}": {_line(value)}' for name, value in head.items()]
    for name, items in (("held", sorted(measured.held)), ("cases", map(_written, measured.rows))):
        parts.append(f'  "{name}": [' + ",".join(f"\n    {_line(each)}" for each in items) + "\n  ]")
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")  # a failed write must not cost the baseline
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(("{\n" + ",\n".join(parts) + "\n}\n").encode(errors="backslashreplace"))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"Cannot save the evaluation in {path}: {error.strerror}.") from error


def _line(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _written(row: Scored) -> dict[str, Any]:
    """Times, ids and tokens are left out, as they would change each line at each run."""
    outcome, error = row.outcome, row.outcome.error
    rare = {
        "by_model": outcome.case.by_model,
        "error": error and (type(error).__name__, str(error)),
        "faults": row.faults,
        "fields": row.fields,
    }
    return {
        "arguments": json.loads(row.key),
        "expected": row.expected,
        "value": as_json(outcome.value),
        "score": outcome.score,
        "route": outcome.report.route,
        **{name: value for name, value in rare.items() if value},
    }


def load(path: Path) -> Measurement:
    try:
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict) or data.get("format") != _FORMAT:
            raise ValueError("it is some other JSON")
        if (version := data.get("version")) != _VERSION:
            raise StoreError(
                f"The evaluation in {path} has version {version!r}, and this release reads version "
                f"{_VERSION}. If it is newer, upgrade tramai."
            )
        file = _File.model_validate(data)
    except OSError as error:
        raise StoreError(f"Cannot read the evaluation in {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise StoreError(f"{path} is damaged, or is not a saved evaluation. Save it again.") from error
    figures = {name: value for name, value in file if name not in ("cases", "held")}
    return Measurement(rows=[_read(row) for row in file.cases], held=frozenset(file.held), **figures)


def _read(row: _Row) -> Scored:
    error = None
    if row.error is not None:
        kind = vars(errors).get(row.error[0])
        kind = kind if isinstance(kind, type) and issubclass(kind, TramaiError) else TramaiError
        error = kind.__new__(kind, row.error[1])
    case, report = Case(row.arguments, row.expected, row.by_model), CallReport(route=row.route, error=error)
    key = json.dumps(row.arguments, sort_keys=True, ensure_ascii=False)
    return Scored(
        Outcome(case, row.value, row.score, error, report), key, row.expected, row.fields, row.faults
    )

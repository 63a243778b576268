"""The demo on the real default model. The invoices and their labels were written by a model."""

import json
import sys

import pytest

from tests.support.programs import ROOT, find_model, run
from tramai.providers import LocalProvider

PATIENCE = 1200  # a model runs tens of times slower when its threads must share the cores
pytestmark = pytest.mark.timeout(PATIENCE)
DEMO = sys.executable, "-W", "default", ROOT / "examples" / "invoices.py"
INVOICES = [json.loads(line) for line in (ROOT / "tests" / "invoices.jsonl").read_bytes().splitlines()]


def right_fields(found, expected):
    same = sum(found[field] == expected[field] for field in ("number", "total", "currency"))
    return same + (expected["vendor"].lower() in found["vendor"].lower())


def test_reads_unseen_invoices_and_reports_each_bad_file(tmp_path):
    find_model(LocalProvider.default_model)
    unseen = {f"{i}.txt": invoice for i, invoice in enumerate(INVOICES) if invoice["split"] == "held-out"}
    for name, invoice in unseen.items():
        (tmp_path / name).write_text(invoice["text"], encoding="utf-8")
    (tmp_path / "photo.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    (tmp_path / "empty.txt").write_text(" \n")
    (tmp_path / "folder").mkdir()
    bad = ["missing.txt", "photo.jpg", "empty.txt", "folder"]

    done = run(*DEMO, *bad, *unseen, cwd=tmp_path, timeout=PATIENCE)

    assert done.returncode == 1
    errors = [line for line in done.stderr.splitlines() if not line.startswith("Reading ")]
    assert [line.split(": ")[:2] for line in errors] == [["error", name] for name in bad]
    found = map(json.loads, done.stdout.splitlines())
    score = sum(right_fields(*pair) for pair in zip(found, unseen.values(), strict=True))
    assert score >= 28, done.stdout  # of 32


def test_reads_its_samples_by_default():
    find_model(LocalProvider.default_model)
    done = run(*DEMO, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    found = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(each["total"], each["currency"]) for each in found] == [
        (1440, "GBP"),
        (1250.5, "EUR"),
        (65.88, "USD"),
    ]


def test_a_model_that_cannot_be_used_is_reported_without_a_traceback(tmp_path):
    done = run(*DEMO, "--model", "local:absent.gguf", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "absent.gguf" in done.stderr
    assert "Traceback" not in done.stderr

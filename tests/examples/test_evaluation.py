import sys

from tests.support.programs import ROOT, find_model, run
from tramai.providers import LocalProvider


def test_it_evaluates_the_sample_invoices_on_the_local_model(tmp_path):
    find_model(LocalProvider.default_model)
    done = run(sys.executable, ROOT / "examples" / "evaluation.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "total     100.0%" in done.stdout
    assert "instruction: unclear" in done.stdout  # three cases can show no difference
    assert "Billing.extract" in (tmp_path / "evaluation.html").read_text("utf-8")

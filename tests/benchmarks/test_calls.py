"""The benchmark's own cases run and check their replies. Nothing here asserts a time."""

import pytest

from benchmarks.calls.cases import CASES, MEMORY
from benchmarks.calls.report import markdown
from benchmarks.calls.run import run


def test_every_case_gives_a_figure_for_tramai():
    results = run(["tramai"], [*CASES, MEMORY], rounds=1, batch_sizes=(10, 100))
    assert all(results[name]["tramai"] > 0 for name in CASES)
    assert list(results[MEMORY]) == ["10", "100"]


@pytest.mark.parametrize(("ours", "verdict"), [(0.0003, "0.75 1.05 yes"), (0.0005, "1.25 1.05 **no**")])
def test_the_table_says_whether_a_target_holds(ours, verdict):
    text = markdown({"text": {"tramai": ours, "released": 0.0004}}, ["released", "tramai"], rounds=1)
    assert f"Text call / first release {verdict}" in " ".join(text.replace("|", " ").split())

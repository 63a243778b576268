"""The examples of the first release's manual run unchanged. Each file holds the Python blocks of one page."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = {
    each.name.removesuffix(".py.txt"): each
    for each in sorted((Path(__file__).parent / "manual_0.1.0").glob("*.py.txt"))
}
# One process runs them all, since importing takes longer than the examples do.
RUN_EACH = """
import os, pathlib, runpy, traceback

for folder in sorted(pathlib.Path.cwd().iterdir()):
    os.chdir(folder)
    try:
        runpy.run_path(str(folder / "example.py"), run_name="__main__")
        outcome = "passed"
    except BaseException:
        outcome = traceback.format_exc()
    (folder / "outcome").write_text(outcome, encoding="utf-8")
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    root = tmp_path_factory.mktemp("manual")
    for name, program in PROGRAMS.items():
        (root / name).mkdir()
        shutil.copy(program, root / name / "example.py")
    subprocess.run([sys.executable, "-W", "error", "-c", RUN_EACH], cwd=root, check=True)
    return root


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_example_of_the_first_release_still_runs(name, ran):
    outcome = (ran / name / "outcome").read_text(encoding="utf-8")
    assert outcome == "passed", outcome

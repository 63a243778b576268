"""The examples of the first release's manual run unchanged. Each file holds the Python blocks of one page."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = sorted((Path(__file__).parent / "manual_0.1.0").glob("*.py.txt"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name.removesuffix(".py.txt"))
def test_an_example_of_the_first_release_still_runs(program, tmp_path):
    script = shutil.copy(program, tmp_path / "example.py")
    done = subprocess.run(
        [sys.executable, "-W", "error", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr

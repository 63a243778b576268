"""tramai as a user gets it: installed with no extra, in an environment outside the checkout."""

import json
import re
import shutil
import sys
import zipfile

import pytest
from uv import find_uv_bin

from tests.support.programs import ROOT, find_program, run

TYPING = ROOT / "tests" / "typing"
WRONG = {
    ("mistakes.py", number)
    for number, line in enumerate((TYPING / "mistakes.py").read_text().splitlines(), 1)
    if line.endswith("# wrong")
}


def succeed(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree as a repository of its own, so that changes count before they are committed."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("tramai", "tramai_memory", "tramai_structured"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    succeed(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder, source)
    return next(folder.glob("*.whl"))


def install(requirement, folder):
    python = folder / ".venv" / "bin" / "python"
    succeed(find_uv_bin(), "venv", "--python", sys.executable, folder / ".venv")
    succeed(find_uv_bin(), "pip", "install", "-p", python, "-c", ROOT / "requirements-dev.txt", requirement)
    shutil.copytree(TYPING, folder, dirs_exist_ok=True)
    return python


@pytest.fixture(scope="module", params=["wheel", "git"])
def user(request, source, tmp_path_factory):
    """A user's folder, and the Python in it."""
    folder = tmp_path_factory.mktemp("user")
    if request.param == "wheel":
        return folder, install(request.getfixturevalue("wheel"), folder)
    git = find_program("git"), "-c", "user.name=tests", "-c", "user.email=", "-c", "commit.gpgsign=false"
    for command in ("init", "add .", "commit --no-verify -m source"):
        succeed(*git, *command.split(), cwd=source)
    return folder, install(f"tramai @ git+{source.as_uri()}", folder)


def test_the_wheel_has_its_data_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {f"{package}/py.typed" for package in ("tramai", "tramai_memory", "tramai_structured")} <= names
    assert "tramai/providers/local/chat.jinja" in names


def test_a_program_runs_with_no_warning(user):
    folder, python = user
    done = succeed(python, "-W", "default", "program.py", cwd=folder)
    assert (done.stdout, done.stderr) == ("A-1 It is paid. [1]\n", "")


def test_mypy_rejects_the_mistakes_and_nothing_else(user):
    folder, python = user
    done = run(sys.executable, "-m", "mypy", "--strict", "--python-executable", python, ".", cwd=folder)
    found = re.findall(r"^(\S+):(\d+): error", done.stdout, re.MULTILINE)
    assert {(name, int(line)) for name, line in found} == WRONG, done.stdout + done.stderr


def test_pyright_rejects_the_mistakes_and_nothing_else(user):
    folder, python = user
    done = run(sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", python, cwd=folder)
    problems = json.loads(done.stdout)["generalDiagnostics"]
    found = {(each["file"].rpartition("/")[2], each["range"]["start"]["line"] + 1) for each in problems}
    assert found == WRONG, done.stdout


def test_a_missing_extra_gives_the_install_command(user):
    folder, python = user
    done = run(python, ROOT / "examples" / "invoices.py", cwd=folder)
    assert done.returncode == 1
    assert 'pip install "tramai[local]"' in done.stderr
    assert "Traceback" not in done.stderr

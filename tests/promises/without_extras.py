"""The pytest plugin of scripts/test-core: a test that needs an optional package skips.

The main suite does not load it, so there a missing package is an error.
"""

import re
import sys
import types

import pytest

_OPTIONAL = (
    "anthropic|boto3|botocore|django|fastapi|filelock|genai_prices|gevent|gguf|httpx2|huggingface_hub|"
    "jsonschema|mcp|numpy|ag_ui|google|onnxruntime|pandas|psycopg|psycopg_pool|regress|scipy|sklearn|"
    "sqlmodel|tokenizers|yaml|"
    "openai|opentelemetry|platformdirs|playwright|redis|temporalio|tqdm|uvicorn|xllamacpp"
)
_MISSING = re.compile(rf"No module named '({_OPTIONAL})'|needs the \S+ extra")


def _skipping_fixtures(name):
    """In place of a module of server fixtures, so that only the tests which use one skip."""

    def fixture(attribute):
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return pytest.fixture(lambda: pytest.skip(f"{name} needs an extra"), name=attribute)

    module = types.ModuleType(name)
    module.__getattr__ = fixture
    return module


for _name in ("tests.support.redis", "tests.support.temporal"):
    sys.modules[_name] = _skipping_fixtures(_name)


def _skip_if_missing(report, error):
    if report.failed and (found := _MISSING.search(str(error))):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, found[0])
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.failed:  # pytest keeps the half-imported module, and another test module may import it
        sys.modules.pop(collector.nodeid.removesuffix(".py").replace("/", "."), None)
    return _skip_if_missing(report, _unless_from_tramai(report.longrepr))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if call.excinfo is None or (call.excinfo.errisinstance(ImportError) and _in_tramai(call.excinfo)):
        return report
    return _skip_if_missing(report, call.excinfo.value)


# tramai itself must name the extra to install, so a bare ImportError from it stays a failure.


def _in_tramai(excinfo):
    if any(entry.name == "find_model" for entry in excinfo.traceback):  # it goes round the provider's check
        return False
    return excinfo.traceback[-1].frame.f_globals["__name__"].startswith("tramai")


def _unless_from_tramai(traceback):
    files = re.findall(r"^(\S+\.py):\d+: in ", str(traceback), re.MULTILINE)
    from_tramai = files and files[-1].startswith("tramai") and "No module named" in str(traceback)
    return "" if from_tramai else traceback

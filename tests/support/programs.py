"""Real programs and models for tests. A missing one skips the test, or fails it when CI is set."""

import contextlib
import functools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tramai import ProviderError
from tramai.providers.local.files import model_file

ROOT = Path(__file__).parents[2]
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def find_program(name):
    """The path of `name` in .tools, where scripts/test installs servers, or else on PATH."""
    path = shutil.which(name, path=ROOT / ".tools" / "bin") or shutil.which(name)
    return path or unavailable(f"{name} is not on PATH or in .tools (scripts/test fills it with micromamba)")


@functools.cache
def find_model(name=SMALL_MODEL):
    """The GGUF file of a Hugging Face model, from the user's cache."""
    try:
        return model_file(name)
    except ProviderError as error:
        return unavailable(str(error))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(command, *, ready, timeout=60):
    """Run a server for the block, which starts once `ready()` is true."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen([*map(str, command)], stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            end = time.monotonic() + timeout
            while not ready():
                if process.poll() is not None or time.monotonic() > end:
                    log.seek(0)
                    pytest.fail(f"{command[0]} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.05)
            yield process
        finally:
            process.kill()


def run(*command, timeout=290, **options):
    """The timeout only ends a hang. It is long so that a busy machine fails nothing."""
    return subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=timeout, **options)


def run_python(source, *arguments, **options):
    """Run a script with every warning shown."""
    return run(sys.executable, "-W", "default", "-c", source, *arguments, **options)

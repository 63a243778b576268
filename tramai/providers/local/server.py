"""Keeps llama.cpp, which aborts its process when something surprises it, from taking Python down."""

import ctypes
import os
import re
import secrets
import subprocess
import sys
import weakref
from pathlib import Path
from typing import Any

from tramai.core.errors import ConfigurationError
from tramai.providers.local import llama

# The process that first started llama.cpp. A fork has none of its threads, the one that logs included,
# and stopping any server there would join that thread and abort.
_first_pid: int | None = None


def try_loading(path: Path, model: str) -> None:
    """Load an unknown file in a process that may crash, and raise with llama.cpp's reason if it fails."""
    trial = subprocess.run(
        [sys.executable, "-P", llama.__file__, path],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, "GGML_NO_BACKTRACE": "1", "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )
    if trial.returncode:
        line = trial.stderr.strip().partition("\n")[0]
        reason = re.sub(r"^[\d.]+ E ", "", line)[:300] or f"exit status {trial.returncode}"
        raise ConfigurationError(
            f"llama.cpp cannot load {model!r}: {reason}. The file is damaged, is not GGUF, "
            "or is of a kind that needs a newer xllamacpp."
        )


class Server:
    """One loaded model. It stops on `stop()`, when it is dropped, or when Python exits."""

    def __init__(self, path: Path, context_size: int) -> None:
        global _first_pid
        _first_pid = _first_pid or os.getpid()
        self.key = secrets.token_urlsafe()
        try:
            server = llama.start(str(path), key=self.key, context_size=context_size)
        except RuntimeError as error:
            raise ConfigurationError(
                f"llama.cpp cannot load {path} with a context_size of {context_size}. Memory is short, "
                "or the file is damaged: a cached one is fetched again if you delete it."
            ) from error
        self.url = f"{server.listening_address}/v1"
        self.stop = weakref.finalize(self, _release, [server])


def can_stop() -> bool:
    return os.getpid() == _first_pid


def _release(holder: list[Any]) -> None:
    if not can_stop():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder[0]))  # outlives even the interpreter's shutdown
    holder.clear()

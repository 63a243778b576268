"""Owns the child process in which llama.cpp runs.

Inside the user's process it would abort on some damaged files, hang if it were stopped during a request,
and hang every forked child at exit.
"""

import os
import re
import secrets
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path

from tramai.concurrency.forks import Origin
from tramai.core.errors import ConfigurationError
from tramai.providers.local import worker


class Server:
    """One loaded model. It stops on `stop()`, when it is dropped, or when this process ends."""

    def __init__(self, path: Path, context_size: int) -> None:
        self.key = secrets.token_urlsafe()
        with tempfile.TemporaryFile() as log:
            self._process = process = subprocess.Popen(
                [sys.executable, "-P", worker.__file__, path, str(context_size)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                start_new_session=True,  # Ctrl-C is for the program to handle
            )
            self.stop = weakref.finalize(self, _stop, process, Origin())
            assert process.stdin and process.stdout
            process.stdin.write(f"{self.key}\n".encode())
            address = next((line for line in process.stdout if line.startswith(b"http://")), None)
            if address is None:
                self.stop()
                log.seek(0)
                reason = re.sub(r"^[\d.]+ E ", "", log.readline(300).decode(errors="replace").strip())
                raise ConfigurationError(
                    f"llama.cpp cannot load {path}: {reason or 'it gave no reason'}. The file is damaged "
                    "(a cached one is fetched again if you delete it), needs a newer xllamacpp, "
                    "or does not fit in memory."
                )
        self.url = f"{address.decode().strip()}/v1"

    @property
    def alive(self) -> bool:
        return self._process.poll() is None


def _stop(process: "subprocess.Popen[bytes]", origin: Origin) -> None:
    with process:  # closes the pipes and waits; in a fork, there is nothing to wait for
        if origin.is_here:
            process.kill()

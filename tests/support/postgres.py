"""A real PostgreSQL server. Each test gets a schema of its own in it."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from tests.support.programs import find_program, free_port, run

PASSWORD = "s3cret-word"
# A killed server loses nothing that it has handed to the kernel, so the tests need not wait for the disk.
SETTINGS = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": "off"}


class Postgres:
    def __init__(self, folder, settings=SETTINGS):
        self.folder, self.port, self.settings = folder, free_port(), settings
        self.url = f"postgresql://tramai:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        # PostgreSQL refuses to run as root.
        self._user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
        (folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(folder, "nobody")
            shutil.chown(folder / "password", "nobody")
        options = ["-U", "tramai", "-A", "password", "--pwfile", "password", "--no-sync", "--no-locale"]
        made = run(find_program("initdb"), "-D", "data", *options, cwd=folder, **self._user)
        assert made.returncode == 0, made.stderr

    def start(self):
        import psycopg

        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        command = [find_program("postgres"), "-D", "data", "-p", str(self.port), *settings]
        with open(self.folder / "log", "a") as log:
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **self._user)
        give_up = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < give_up:
            with contextlib.suppress(psycopg.OperationalError):
                return self.sql("SELECT 1")
            time.sleep(0.05)
        pytest.fail(f"postgres did not start:\n{(self.folder / 'log').read_text()[-2000:]}")

    def crash(self):
        """It stops at once, with no checkpoint, so the next start recovers from its log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(60)

    def sql(self, statement, url=None):
        import psycopg

        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_url(self):
        self.sql(f"CREATE SCHEMA {(schema := f's{uuid.uuid4().hex}')}")
        return f"{self.url}?options=-csearch_path%3D{schema}"


@contextlib.contextmanager
def serving(**options):
    # Not pytest's folder, which only the current user may enter.
    with tempfile.TemporaryDirectory(prefix="tramai-postgres-") as folder:
        server = Postgres(Path(folder), **options)
        try:
            server.start()
            yield server
        finally:
            server.crash()


@pytest.fixture(scope="session")
def postgres():
    pytest.importorskip("psycopg_pool")
    with serving() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_url()

"""Opens the stores that a command line names."""

import os
from argparse import Namespace
from contextlib import AsyncExitStack

from tramai.flow import RunError, SqliteRunStore
from tramai.storage.sessions import SessionStore
from tramai_memory import RedisSessionStore, SqliteSessionStore


def has_runs(arguments: Namespace) -> bool:
    return os.path.exists(os.path.expanduser(arguments.runs))


def open_runs(arguments: Namespace, stack: AsyncExitStack, *, create: bool = False) -> SqliteRunStore:
    if not create and not has_runs(arguments):
        raise RunError(f"There is no runs file {arguments.runs!r}. Check the folder, or name it with --runs.")
    runs = SqliteRunStore(arguments.runs)
    stack.callback(runs.close)
    return runs


def open_sessions(arguments: Namespace, stack: AsyncExitStack) -> SessionStore:
    if "://" in (arguments.sessions or ""):
        in_redis = RedisSessionStore(arguments.sessions)
        stack.push_async_callback(in_redis.aclose)
        return in_redis
    in_file = SqliteSessionStore(arguments.runs if arguments.sessions is None else arguments.sessions)
    stack.callback(in_file.close)
    return in_file

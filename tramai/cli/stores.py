"""Opens the stores that a command line names."""

import os
from argparse import Namespace
from contextlib import AsyncExitStack

from tramai.core.errors import ConfigurationError
from tramai.flow import PostgresRunStore, RunError, SqliteRunStore
from tramai.flow.stores.postgres import Server
from tramai.flow.stores.sql import SqlRunStore
from tramai.storage.postgres import is_postgres_url
from tramai.storage.sessions import SessionStore
from tramai_memory import PostgresSessionStore, RedisSessionStore, SqliteSessionStore


def has_runs(arguments: Namespace) -> bool:
    if is_postgres_url(arguments.runs):
        return Server(arguments.runs).database.exists()
    if "://" in arguments.runs:  # it may hold a password, so it is not shown
        raise ConfigurationError("--runs takes a SQLite file, or a URL that starts with postgresql://.")
    return os.path.exists(os.path.expanduser(arguments.runs))


def open_runs(arguments: Namespace, stack: AsyncExitStack, *, create: bool = False) -> SqlRunStore:
    is_url = is_postgres_url(arguments.runs)
    if not has_runs(arguments) and not create:
        raise RunError(
            "That database has no runs. Check the URL in --runs."
            if is_url
            else f"There is no runs file {arguments.runs!r}. Check the folder, or name it with --runs."
        )
    return stack.enter_context((PostgresRunStore if is_url else SqliteRunStore)(arguments.runs))


def open_sessions(arguments: Namespace, stack: AsyncExitStack) -> SessionStore:
    place = arguments.runs if arguments.sessions is None else arguments.sessions
    if is_postgres_url(place):
        return stack.enter_context(PostgresSessionStore(place))
    if "://" in (arguments.sessions or ""):
        in_redis = RedisSessionStore(arguments.sessions)
        stack.push_async_callback(in_redis.aclose)
        return in_redis
    return stack.enter_context(SqliteSessionStore(place))

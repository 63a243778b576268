"""Typed graphs of stages that loop, fork, pause and survive a crash."""

from tramai.flow.context import StageContext
from tramai.flow.define.nodes import END, START, Skill
from tramai.flow.events import Event
from tramai.flow.flow import Flow
from tramai.flow.journal import Journal
from tramai.flow.results import (
    Cancelled,
    Completed,
    Failed,
    Failure,
    Paused,
    PauseRequest,
    Reject,
    RunBusyError,
    RunError,
    RunResult,
)
from tramai.flow.runner import FlowRunner
from tramai.flow.stores.postgres import PostgresRunStore
from tramai.flow.stores.sqlite import SqliteRunStore

__all__ = [
    "END",
    "START",
    "Cancelled",
    "Completed",
    "Event",
    "Failed",
    "Failure",
    "Flow",
    "FlowRunner",
    "Journal",
    "PauseRequest",
    "Paused",
    "PostgresRunStore",
    "Reject",
    "RunBusyError",
    "RunError",
    "RunResult",
    "Skill",
    "SqliteRunStore",
    "StageContext",
]

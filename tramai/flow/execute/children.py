"""Runs that a step starts, most often through a flow used as a tool. They are cancelled with its run."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol
from weakref import WeakSet

from tramai.concurrency.forks import STATE_LOCK
from tramai.core.variables import Assigned
from tramai.flow.results import RunError
from tramai.flow.stores.base import RunKey
from tramai.flow.values import Json
from tramai.service.options import call_options


class Runner(Protocol):
    async def journal(self, run_id: str) -> Any: ...

    async def cancel(self, run_id: str, *, reason: str = "") -> None: ...


@dataclass(frozen=True, slots=True)
class Parent:
    """A running step. `adopt` journals a child."""

    run_id: str
    adopt: Callable[[dict[str, Json]], Awaitable[None]]


_PARENT: ContextVar[Parent | None] = ContextVar("tramai_parent_step", default=None)
_RUNNERS: WeakSet[Runner] = WeakSet()  # a child may be in another runner's store than its parent


def parenting(parent: Parent) -> Assigned[Parent | None]:
    return Assigned(_PARENT, parent)


def may_start(runner: Runner) -> None:
    with STATE_LOCK:
        _RUNNERS.add(runner)


async def announce(runner: Runner, key: RunKey) -> dict[str, Json]:
    """Tell the step that starts a run, if one does. Gives what the run's opening says of that."""
    if (parent := _PARENT.get()) is None:
        return {}
    may_start(runner)
    await parent.adopt({"run_id": key.run_id, "namespace": key.namespace})
    return {"parent": parent.run_id}


async def cancel(parent: str, children: Iterable[dict[str, Json]], reason: str, *first: Runner) -> None:
    for child in children:
        with STATE_LOCK:
            runners = dict.fromkeys([*first, *_RUNNERS])
        with call_options(namespace=child["namespace"]):
            for runner in runners:
                if await _has_child(runner, parent, child["run_id"], is_own=runner in first):
                    with contextlib.suppress(RunError):  # it was deleted meanwhile
                        await runner.cancel(child["run_id"], reason=reason)
                    break


async def _has_child(runner: Runner, parent: str, run_id: str, *, is_own: bool) -> bool:
    """Another store may have an unrelated run of that id, or be closed by now."""
    with contextlib.suppress(RunError if is_own else Exception):
        return bool((await runner.journal(run_id)).events[0].data.get("parent") == parent)
    return False

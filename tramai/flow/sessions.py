"""Sessions: JSON dictionaries that outlive runs."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, Protocol

from tramai.core.threads import STATE_LOCK
from tramai.flow.values import copied


class SessionStore(Protocol):
    """Each method may be plain or async. `save` applies all of its changes or none, and leaves other keys."""

    def load(self, id: str, /) -> Mapping[str, Any] | Awaitable[Mapping[str, Any]]: ...

    def save(
        self, id: str, changed: Mapping[str, Any], removed: Sequence[str], /
    ) -> Awaitable[None] | None: ...

    def clear(self, id: str, /) -> Awaitable[None] | None: ...


class InMemorySessionStore:
    """Keeps every session for as long as the process runs."""

    runs_inline = True

    def __init__(self) -> None:
        self._sessions: dict[str, dict[str, Any]] = {}

    def load(self, id: str) -> dict[str, Any]:
        return dict(copied(self._sessions.get(id, {})))

    def save(self, id: str, changed: Mapping[str, Any], removed: Sequence[str] = ()) -> None:
        values, gone = copied(dict(changed)), set(removed)
        with STATE_LOCK:
            merged = self._sessions.get(id, {}) | values
            self._sessions[id] = {key: value for key, value in merged.items() if key not in gone}

    def clear(self, id: str) -> None:
        with STATE_LOCK:
            self._sessions.pop(id, None)

"""Sessions: JSON dictionaries that outlive a flow's runs."""

import json
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from tramai.concurrency.forks import STATE_LOCK
from tramai.core.errors import ConfigurationError, StoreError


class SessionStore(Protocol):
    """Each method may be plain or async. `save` applies all of its changes or none, and leaves other keys."""

    def load(self, id: str, /) -> Mapping[str, Any] | Awaitable[Mapping[str, Any]]: ...

    def save(
        self, id: str, changed: Mapping[str, Any], removed: Sequence[str], /
    ) -> Awaitable[None] | None: ...

    def clear(self, id: str, /) -> Awaitable[None] | None: ...


class InMemorySessionStore:
    """Keeps every session for as long as the process runs. A `FlowRunner` has one by default."""

    _runs_inline = True

    def __init__(self) -> None:
        self._sessions: dict[str, dict[bytes, bytes]] = {}

    def load(self, id: str) -> dict[str, Any]:
        """The session, which is empty if it was never saved.

        Args:
            id: The session's key in the store. A runner makes it from the namespace and the id.
        """
        return decode(self._sessions.get(id, {}).items(), "this process")

    def save(self, id: str, changed: Mapping[str, Any], removed: Sequence[str] = ()) -> None:
        """Set and remove these keys together, and leave the others.

        Args:
            id: The session's key in the store. A runner makes it from the namespace and the id.
            changed: The keys to set, with plain JSON values.
            removed: The keys to delete.

        Raises:
            ConfigurationError: A key is no `str`, or a value is not plain JSON. Nothing is saved.
        """
        writes = encode(changed, removed)
        with STATE_LOCK:
            merged = self._sessions.get(id, {}) | writes
            self._sessions[id] = {key: value for key, value in merged.items() if value}

    def clear(self, id: str) -> None:
        """Forget the session.

        Args:
            id: The session's key in the store. A runner makes it from the namespace and the id.
        """
        with STATE_LOCK:
            self._sessions.pop(id, None)


def encode(changed: Mapping[str, Any], removed: Sequence[str]) -> dict[bytes, bytes]:
    """Each key and value as JSON. A removed key's value is empty."""
    if isinstance(removed, str) or not all(isinstance(key, str) for key in (*changed, *removed)):
        raise ConfigurationError("A session's keys must be str, and removed must be a list of them.")
    writes = {}
    for key, value in changed.items():
        try:
            stored = _dump(value)
            if _load(stored) != value:
                raise ValueError
        except (ValueError, TypeError, RecursionError):
            raise ConfigurationError(
                f"The session's {key!r:.80} must be JSON: dictionaries with str keys, lists, str, finite "
                "numbers, bool and None. Nothing was saved."
            ) from None
        writes[_dump(key)] = stored
    return writes | dict.fromkeys(map(_dump, removed), b"")


def decode(entries: Iterable[tuple[bytes, bytes]], place: str) -> dict[str, Any]:
    """`place` says where the session is kept, for the error."""
    try:
        session = {_load(key): _load(value) for key, value in entries}
    except (ValueError, TypeError, RecursionError):
        raise damaged(place) from None
    if not all(isinstance(key, str) for key in session):
        raise damaged(place)
    return session


def damaged(place: str) -> StoreError:
    return StoreError(f"A session in {place} is damaged. Restore it from a backup, or clear it.")


def _dump(value: Any) -> bytes:
    # Not escaped to ASCII, which would make two surrogates the same key as the character they spell.
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode("utf-8", "surrogatepass")


def _load(stored: bytes) -> Any:
    return json.loads(stored.decode("utf-8", "surrogatepass"))

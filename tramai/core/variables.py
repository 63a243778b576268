"""Sets a context variable for the length of a block."""

from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")


class Assigned(Generic[T]):
    """A class, because each step of a flow enters several, and a `contextmanager` costs much more."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        try:
            self._variable.reset(self._token)
        except ValueError:  # its loop was dropped, so the coroutine is being closed in another context
            return

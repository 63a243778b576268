"""A type's validator, changed where pydantic's own would silently give a wrong value.

- A SQLModel table class skips validation.
- An async validator is not awaited, so its coroutine becomes the value.
- A field with an `AliasPath` is shown under its name, but is not read from there.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator, core_schema

T = TypeVar("T")

_NOT_SCHEMAS = frozenset({"metadata", "serialization", "default", "config", "expected", "members"})
_RUNNER: contextvars.ContextVar["AsyncValidators | None"] = contextvars.ContextVar("runner", default=None)


class Validator:
    """`is_async` tells whether the type has an async validator, which `validate_json` waits for."""

    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        self.is_async = self._is_changed = False
        schema = self._rewrite(adapter.core_schema)
        self.validate_json = (
            SchemaValidator(schema) if self._is_changed else adapter.validator
        ).validate_json

    def _rewrite(self, node: Any) -> Any:
        if type(node) in (list, tuple):
            return type(node)(map(self._rewrite, node))
        if not isinstance(node, dict):
            return node
        kind = node.get("type")
        if not isinstance(kind, str):  # fields or choices, by name
            return {key: self._rewrite(value) for key, value in node.items()}
        result = {key: value if key in _NOT_SCHEMAS else self._rewrite(value) for key, value in node.items()}
        function: Any = node.get("function")
        if _may_be_async(function):
            self.is_async = self._is_changed = True
            result["function"] = lambda *arguments: _awaited(function(*arguments))
        elif kind in ("model-fields", "typed-dict"):
            for name, field in result["fields"].items():
                self._read_by_name(name, field)
        elif kind == "dataclass-field":
            self._read_by_name(node["name"], result)
        elif kind == "model" and getattr(node["cls"], "model_config", {}).get("table"):
            self._is_changed = True
            return _table(result)
        elif kind in ("model", "dataclass") and (result != node or "'definition-ref'" in repr(node)):
            result["cls"] = _stand_in(node["cls"]) if not node.get("custom_init") else node["cls"]
        return result

    def _read_by_name(self, name: str, field: dict[str, Any]) -> None:
        alias = field.get("validation_alias")
        if not isinstance(alias, list):
            return
        is_choice = isinstance(alias[0], list)
        if not is_choice or all(len(path) > 1 for path in alias):  # else the schema shows one of the choices
            self._is_changed = True
            field["validation_alias"] = [*(alias if is_choice else [alias]), [name]]


def _may_be_async(function: Any) -> bool:
    """Also an object's `__call__`, a function under a decorator, and one that a lambda passes on to."""
    if not callable(function) or isinstance(function, type):
        return False
    behind: list[Any] = [function, function.__call__, inspect.unwrap(function)]
    if inspect.isfunction(function) and function.__name__ == "<lambda>":
        behind += map(function.__globals__.get, function.__code__.co_names)
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            behind += [cell.cell_contents for cell in function.__closure__ or ()]
    return any(map(inspect.iscoroutinefunction, behind))


def _awaited(result: Any) -> Any:
    return _wait_for(result) if inspect.iscoroutine(result) else result


def _stand_in(cls: Any) -> type:
    """A class that makes instances of `cls`. For `cls` itself, pydantic would reuse the stock validator."""
    return type(cls.__name__, (), {"__new__": lambda _: object.__new__(cls)})


def _table(node: dict[str, Any]) -> Any:
    """Validate the fields first. Then the class's own `__init__` makes a row that a session can add."""
    cls = node["cls"]

    def row(validated: Any) -> Any:
        made = cls(**vars(validated))
        made.model_fields_set.intersection_update(validated.model_fields_set)
        return made

    fields = core_schema.model_schema(_stand_in(cls), node["schema"], config=node.get("config"))
    return core_schema.no_info_after_validator_function(row, fields, ref=node.get("ref"))


class AsyncValidators:
    """Lets a thread validate while the async validators run on the loop that made this object."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._running: concurrent.futures.Future[Any] | None = None
        self._is_cancelled = False

    def serving(self, read: Callable[..., T], /, *arguments: Any) -> T:
        token = _RUNNER.set(self)
        try:
            return read(*arguments)
        finally:
            _RUNNER.reset(token)

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._running is not None:
            self._running.cancel()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        self._running = running = asyncio.run_coroutine_threadsafe(work, self._loop)
        if self._is_cancelled:
            running.cancel()
        return running.result()


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    runner, context = _RUNNER.get(), contextvars.copy_context()
    context.run(_RUNNER.set, None)  # the validator may itself read a reply, on the loop
    if runner is not None:
        return context.run(runner.run, work)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:  # this thread may be running a loop
        return thread.submit(lambda: context.run(asyncio.run, work)).result()

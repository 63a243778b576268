"""Exports that are imported when they are first used, so that a program loads only what it needs."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def exported_on_use(
    package: dict[str, Any], **modules: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a `package` (its globals). `modules` has the home of each name."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        package[name] = getattr(import_module(modules[name]), name)
        return package[name]

    return find, lambda: sorted({*package, *modules})

"""The conditions by which calls are found."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from types import EllipsisType
from typing import Any, TypeAlias

from tramai.core.errors import ConfigurationError
from tramai.engine.service_method import ServiceMethod
from tramai.quality.log.entries import storable

Moment: TypeAlias = datetime | date | float


@dataclass
class Search:
    """A `WHERE` clause, and the index that answers it newest first."""

    conditions: list[str] = field(default_factory=list)
    values: list[object] = field(default_factory=list)
    index: str = "by_time"

    @classmethod
    def of(
        cls,
        *,
        method: str | Callable[..., Any] | None = None,
        namespace: str | EllipsisType | None = ...,
        conversation_id: str | None = None,
        since: Moment | None = None,
        before: Moment | None = None,
        failed: bool | None = None,
    ) -> "Search":
        """The index is chosen here, as SQLite has no statistics to choose by. Later ones are narrower."""
        search = cls()
        if method is not None:
            name = method if isinstance(method, str) else ServiceMethod.of(method, "The call log").name
            search._add("method = ?", storable(name), "by_method")
        if namespace is not ...:
            index = "by_namespace" if method is None else "by_both"
            search._add("namespace IS ?", _name("namespace", namespace), index)
        if failed is not None:
            search.conditions.append("failed" if failed else "NOT failed")
            search.index = "failed" if failed and namespace is ... else search.index
        if conversation_id is not None:
            search._add("conversation_id = ?", _name("conversation_id", conversation_id), "by_conversation")
        for name, moment, condition in (("since", since, "time >= ?"), ("before", before, "time < ?")):
            if moment is not None:
                search._add(condition, _seconds(name, moment), search.index)
        return search

    @property
    def where(self) -> str:
        return " AND ".join(self.conditions) or "1"

    def _add(self, condition: str, value: object, index: str) -> None:
        self.conditions.append(condition)
        self.values.append(value)
        self.index = index


def _name(keyword: str, value: object) -> str | None:
    if not isinstance(value, str | None):
        raise ConfigurationError(f"{keyword} must be a str or None, not {value!r}.")
    return storable(value)


def _seconds(keyword: str, moment: object) -> float:
    if isinstance(moment, datetime):
        return moment.timestamp()
    if isinstance(moment, date):
        return datetime.combine(moment, time(), UTC).timestamp()
    if isinstance(moment, int | float) and not isinstance(moment, bool):
        return moment
    raise ConfigurationError(f"{keyword} must be a datetime, a date or seconds since 1970, not {moment!r}.")

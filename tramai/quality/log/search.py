"""The conditions by which calls are found."""

import sys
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
    """A `WHERE` clause, and the index that answers it."""

    conditions: list[str] = field(default_factory=list)
    values: list[object] = field(default_factory=list)
    index: str = "by_time"
    failed: bool | None = None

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
        if failed not in (None, True, False):
            raise ConfigurationError(f"failed must be True, False or None, not {failed!r}.")
        search = cls(failed=failed)
        if method is not None:
            search._add("method = ?", storable(method_name(method)), "by_method")
        if namespace is not ...:
            index = "by_namespace" if method is None else "by_both"
            search._add("namespace IS ?", _name("namespace", namespace), index)
        if conversation_id is not None:
            search._add("conversation_id = ?", _name("conversation_id", conversation_id), "by_conversation")
        for name, moment, condition in (("since", since, "time >= ?"), ("before", before, "time < ?")):
            if moment is not None:
                search._add(condition, _seconds(name, moment), search.index)
        return search

    @property
    def where(self) -> str:
        """For totals and deletion. It names `failed` only so that an index can go on to `time`."""
        return " AND ".join([*self.conditions, "failed IN (0, 1)"]) if self.conditions else "1"

    def newest(self, limit: int | None) -> tuple[str, list[object]]:
        """A query for ids and times, with its values. It merges the failed calls with the others."""
        parts = [
            f"SELECT id AS found, time AS began FROM tramai_calls INDEXED BY tramai_calls_{self.index} "
            f"WHERE {' AND '.join([*self.conditions, f'failed = {failed:d}'])}"
            for failed in ([False, True] if self.failed is None else [bool(self.failed)])
        ]
        query = f"{' UNION ALL '.join(parts)} ORDER BY began DESC, found DESC LIMIT ?"
        return query, [*self.values * len(parts), -1 if limit is None else min(limit, sys.maxsize)]

    def _add(self, condition: str, value: object, index: str) -> None:
        self.conditions.append(condition)
        self.values.append(value)
        self.index = index


def method_name(method: str | Callable[..., Any]) -> str:
    return method if isinstance(method, str) else ServiceMethod.of(method, "The call log").name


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

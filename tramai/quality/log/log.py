"""`SqliteCallLog`: every call, in a file."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import EllipsisType
from typing import Any

from tramai.concurrency.forks import PerProcess
from tramai.core.cases import Case
from tramai.core.checks import check_number
from tramai.core.closing import Closing
from tramai.core.errors import ConfigurationError, StoreError
from tramai.core.plugins import CallContext, Observation
from tramai.quality.cases.data import as_json
from tramai.quality.log.entries import Entry, LoggedCall, read, storable
from tramai.quality.log.observation import CallObservation
from tramai.quality.log.search import Moment, Search, method_name
from tramai.quality.log.tables import COLUMNS, Tables
from tramai.quality.log.writer import Writer

_GROUPS = {
    "namespace": "namespace",
    "method": "method",
    "route": "route",
    "day": "CAST(time / 86400 AS INT)",
}
_TOTALS = {
    "calls": "count(*)",
    "tokens": "sum(tokens)",
    "cost": "total(cost)",
    "unpriced": "sum(cost IS NULL)",
}
_SMALLEST = 2**16


class SqliteCallLog(Closing):
    """An observer that keeps every call: its context, report, attempts, and messages after interception.

        log = SqliteCallLog("tramai-calls.db")
        engine = TramaiEngine(observers=[log])

    It writes off the call's path, from any number of processes, and never fails or stalls a call. Its methods
    block, see every call of this process that has ended, and raise a `StoreError` if the file fails.

    Args:
        path: A SQLite file of its own. Only its owner can read it.
        keep_arguments: Also keep the arguments and the value, which `cases` needs. They are kept before any
            interceptor, so a `Redactor` does not protect them. A `Private` is never kept.
        max_bytes: Above this size, the oldest unlabelled calls are deleted.

    Raises:
        StoreError: The file cannot be opened, is damaged, or is from a newer release.
    """

    def __init__(
        self, path: str | os.PathLike[str], keep_arguments: bool = False, max_bytes: int = 2**30
    ) -> None:
        check_number("max_bytes", max_bytes, whole=True)
        if max_bytes < _SMALLEST:
            raise ConfigurationError(
                f"max_bytes must be {_SMALLEST} or more, as an empty log takes most of that."
            )
        if not isinstance(keep_arguments, bool):
            raise ConfigurationError(f"keep_arguments must be True or False, not {keep_arguments!r}.")
        self._keeps_arguments = keep_arguments
        self._tables = Tables(path, max_bytes)
        self._writers = PerProcess(partial(Writer, self._tables))

    @property
    def dropped(self) -> int:
        """The count of this process's calls that could not be written."""
        return self._writers.get().dropped

    def on_call_started(self, context: CallContext, /) -> Observation:
        """The engine calls this."""
        return CallObservation(context, self._keeps_arguments, self._writers.get().add)

    def calls(
        self,
        method: str | Callable[..., Any] | None = None,
        namespace: str | EllipsisType | None = ...,
        conversation_id: str | None = None,
        since: Moment | None = None,
        failed: bool | None = None,
        limit: int | None = 100,
    ) -> list[LoggedCall]:
        """The calls that meet all conditions, newest first.

        Args:
            method: A service's method, or its name, such as "Desk.classify".
            namespace: Left out, it means all. `None` means the calls that had none.
            conversation_id: Only this conversation's.
            since: A `datetime`, a `date` in UTC, or seconds since 1970.
            failed: Only the calls that failed, or only those that did not.
            limit: The most to give, or `None` for all.
        """
        check_number("limit", limit, whole=True, zero=True, optional=True)
        search = Search.of(
            method=method, namespace=namespace, conversation_id=conversation_id, since=since, failed=failed
        )
        return self._found(search, limit)

    def get(self, call_id: str) -> LoggedCall | None:
        """The call with the `call_id` of a report, or `None` if the log does not hold it."""
        return next(iter(self._found(Search(["call_id = ?"], [storable(str(call_id))], "by_id"), 1)), None)

    def spend(
        self,
        by: str | Sequence[str] = ("namespace", "method", "route", "day"),
        namespace: str | EllipsisType | None = ...,
        since: Moment | None = None,
    ) -> list[dict[str, Any]]:
        """Totals of the calls that the log still holds, cache hits and failures included.

        Args:
            by: What to group by: any of "namespace", "method", "route" and "day", which is in UTC.
            namespace: Left out, it means all. `None` means the calls that had none.
            since: A `datetime`, a `date` in UTC, or seconds since 1970.

        Returns:
            For each group its keys, `calls`, `tokens`, `cost`, and `unpriced`: the calls that `cost` lacks.
        """
        keys = [by] if isinstance(by, str) or not isinstance(by, Iterable) else list(by)
        if unknown := [each for each in keys if not isinstance(each, str) or each not in _GROUPS]:
            raise ConfigurationError(f"spend cannot group by {unknown[0]!r}. Use {', '.join(_GROUPS)}.")
        search = Search.of(namespace=namespace, since=since)
        groups = ", ".join(_GROUPS[each] for each in keys)
        shown = ["date(min(time), 'unixepoch')" if each == "day" else each for each in keys]
        query = f"SELECT {', '.join([*shown, *_TOTALS.values()])} FROM tramai_calls WHERE {search.where}"
        rows = self._rows(f"{query} GROUP BY {groups} ORDER BY {groups}" if keys else query, search.values)
        totals = [dict(zip([*keys, *_TOTALS], row, strict=True)) for row in rows]
        return [each for each in totals if each["calls"]]

    def label(self, call_id: str, expected: Any) -> None:
        """Record a call's right answer. A labelled call is never deleted to make room.

        Args:
            call_id: That of its report.
            expected: A value of the return type, or its JSON data.

        Raises:
            ConfigurationError: The log does not hold that call.
        """
        self._writers.get().flush()
        if not self._tables.label(str(call_id), json.dumps(as_json(expected))):
            raise ConfigurationError(
                f"The log has no call {call_id!r}. Take the id from a report or from calls()."
            )

    def cases(
        self, method: str | Callable[..., Any], namespace: str | None = None, by_model: bool = False
    ) -> list[Case]:
        """The labelled calls as cases, oldest first. Those of `evaluate` and `tune` are left out.

        Args:
            method: A service's method, or its name.
            namespace: Always one: `None` means the calls that had none.
            by_model: Add the unlabelled calls that a model answered, with that answer as the label.

        Raises:
            ConfigurationError: There are such calls, but none was logged with `keep_arguments=True`.
        """
        search = Search.of(method=method_name(method), namespace=namespace)
        answered = " OR NOT failed AND route IS NOT 'learned'" if by_model else ""
        search.conditions.append(f"NOT is_trial AND (expected IS NOT NULL{answered})")
        calls = self._found(search, None)
        cases = [
            Case(each.arguments, each.expected if each.is_labelled else each.value, not each.is_labelled)
            for each in reversed(calls)
            if each.arguments is not None
        ]
        if calls and not cases:
            raise ConfigurationError(
                "These calls were logged without their arguments, so they cannot be cases. "
                "Log calls with SqliteCallLog(path, keep_arguments=True)."
            )
        return cases

    def delete(
        self,
        namespace: str | EllipsisType | None = ...,
        conversation_id: str | None = None,
        before: Moment | None = None,
    ) -> int:
        """Delete calls, labelled ones too. The file is then rewritten, so that none of their text stays.

        Args:
            namespace: Always one, and `None` if it is left out. Only `before` alone covers all.
            conversation_id: Only this conversation's.
            before: Only calls that started before this `datetime`, `date` in UTC, or seconds since 1970.

        Returns:
            The count of deleted calls.

        Raises:
            ConfigurationError: No argument is given.
        """
        if namespace is ... and conversation_id is not None:
            namespace = None
        search = Search.of(namespace=namespace, conversation_id=conversation_id, before=before)
        if not search.conditions:
            raise ConfigurationError("delete needs a namespace, a conversation_id or a time in before=.")
        self._writers.get().flush()
        return self._tables.delete(search.where, search.values)

    def close(self) -> None:
        """Write the calls that are waiting, and close the file. Later calls count as dropped."""
        self._writers.get().close()
        self._tables.database.close()

    def _found(self, search: Search, limit: int | None) -> list[LoggedCall]:
        newest, values = search.newest(limit)
        rows = self._rows(
            f"""SELECT {COLUMNS}, details, expected
            FROM ({newest}) JOIN tramai_calls ON id = found JOIN tramai_call_details USING (id)
            ORDER BY time DESC, id DESC""",
            values,
        )
        try:
            return [read(Entry(*row[:-1]), row[-1]) for row in rows]
        except (ValueError, LookupError, TypeError) as error:
            raise StoreError(f"A call in {self._tables.database.path} is damaged. Delete it.") from error

    def _rows(self, query: str, values: Sequence[object]) -> list[Any]:
        self._writers.get().flush()
        with self._tables.database.read() as connection:
            return connection.execute(query, values).fetchall()

"""The plan store in a SQLite file."""

import json
import os
from typing import TYPE_CHECKING

from tramai.core.closing import Closing
from tramai.core.errors import StoreError
from tramai.planner.plan import Plan, plan_id
from tramai.planner.store import Assignment, PlanStore, Remarks, ranked
from tramai.planner.strategy import PlanRecord
from tramai.storage.sqlite import Database

if TYPE_CHECKING:
    from sqlite3 import Connection

_ADD_REMARKS = "ALTER TABLE tramai_plan_runs ADD COLUMN remarks TEXT"
_SCHEMA = (
    "CREATE TABLE tramai_plans (template TEXT, id TEXT, plan TEXT NOT NULL, PRIMARY KEY (template, id))",
    """CREATE TABLE tramai_plan_runs (
        run TEXT PRIMARY KEY, template TEXT NOT NULL, plan TEXT NOT NULL, origin TEXT NOT NULL, score REAL
    )""",
    "CREATE INDEX tramai_plan_scores ON tramai_plan_runs (template, plan, score)",
    _ADD_REMARKS,
)
_JOINED = "tramai_plan_runs r JOIN tramai_plans p ON p.template = r.template AND p.id = r.plan"


class SqlitePlanStore(PlanStore, Closing):
    """Keeps plans and their scores in a SQLite file. It is safe for several processes.

    Args:
        path: The file, which may hold other stores too.

    Raises:
        StoreError: The file is damaged, or a newer release wrote it.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._database = Database(
            path, format="plan store", version=2, schema=_SCHEMA, upgrades={1: [_ADD_REMARKS]}
        )

    def close(self) -> None:
        """Close the file. Leaving a `with` block does this too."""
        self._database.close()

    def _find(self, run: str) -> Assignment | None:
        with self._database.read() as connection:
            return self._read(connection, run)

    def _assign(self, run: str, assignment: Assignment) -> Assignment:
        template, id = assignment.template, plan_id(assignment.plan)
        with self._database.write() as connection:
            if found := self._read(connection, run):
                return found
            plan = assignment.plan.model_dump_json()
            connection.execute("INSERT OR IGNORE INTO tramai_plans VALUES (?, ?, ?)", (template, id, plan))
            row = (run, template, id, assignment.origin)
            connection.execute("INSERT INTO tramai_plan_runs VALUES (?, ?, ?, ?, NULL, NULL)", row)
            return assignment

    def _score(self, run: str, score: float, overwrite: bool) -> float | None:
        with self._database.write() as connection:
            update = "UPDATE tramai_plan_runs SET score = ? WHERE run = ? AND (? OR score IS NULL)"
            connection.execute(update, (score, run, overwrite))
            found = self._read(connection, run)
        return None if found is None else found.score

    def _remark(self, run: str, remarks: Remarks) -> None:
        with self._database.write() as connection:
            connection.execute(
                "UPDATE tramai_plan_runs SET remarks = ? WHERE run = ?", (json.dumps(remarks), run)
            )

    def _remarks(self, template: str, plan: Plan, runs: int) -> list[Remarks]:
        with self._database.read() as connection:
            if self._database.stored_version == 1:
                return []
            query = (
                "SELECT remarks FROM tramai_plan_runs WHERE template = ? AND plan = ? "
                "AND json_valid(remarks) ORDER BY rowid DESC LIMIT ?"
            )
            return [
                json.loads(text) for (text,) in connection.execute(query, (template, plan_id(plan), runs))
            ]

    def _history(self, template: str) -> list[PlanRecord]:
        with self._database.read() as connection:
            query = (
                f"SELECT p.plan, count(*), avg(score) FROM {_JOINED} "
                "WHERE r.template = ? AND score IS NOT NULL GROUP BY r.plan ORDER BY p.rowid"
            )
            rows = connection.execute(query, (template,)).fetchall()
        return ranked((self._plan(text), runs, mean) for text, runs, mean in rows)

    def _delete(self, template: str, plan: Plan | None) -> None:
        chosen = (template, None if plan is None else plan_id(plan))
        with self._database.write() as connection:
            connection.execute(
                "DELETE FROM tramai_plan_runs WHERE template = ? AND plan = coalesce(?, plan)", chosen
            )
            connection.execute("DELETE FROM tramai_plans WHERE template = ? AND id = coalesce(?, id)", chosen)

    def _read(self, connection: "Connection", run: str) -> Assignment | None:
        query = f"SELECT r.template, p.plan, origin, score FROM {_JOINED} WHERE run = ?"
        row = connection.execute(query, (run,)).fetchone()
        return None if row is None else Assignment(row[0], self._plan(row[1]), row[2], row[3])

    def _plan(self, text: str) -> Plan:
        try:
            return Plan.model_validate_json(text)
        except ValueError:
            raise StoreError(
                f"A plan in {self._database.path} is damaged. Restore the file, or delete the task's plans."
            ) from None

"""A run's events, to read and to keep."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from tramai.core.errors import ConfigurationError, StoreError
from tramai.flow.events import Event, fields_of
from tramai.flow.replay.page import render
from tramai.flow.schedule.history import History
from tramai.redaction.redactor import Redactor

VERSION = 1  # of `to_json`, which has whole values however a store keeps them


@dataclass(frozen=True)
class Journal:
    """All that a run has recorded. A runner's `journal` gives one.

    Attributes:
        run_id: The run.
        events: Its events, in order.

    Example:
        ```python
        journal = await runner.journal("r1")
        Path("r1.html").write_text(journal.to_html(), encoding="utf-8")
        ```
    """

    run_id: str
    events: list[Event]

    @property
    def status(self) -> str:
        """One of "running" (or interrupted), "paused", "completed", "failed" and "cancelled"."""
        return History(self.events).status

    @property
    def outputs(self) -> dict[str, Any]:
        """Each finished step's output as JSON data, by step id."""
        finished = (event for event in self.events if event.kind in ("step.completed", "step.answered"))
        return {event.step_id: event.data["output"] for event in finished if event.step_id}

    def to_json(self) -> str:
        """The whole journal as JSON text, which `from_json` reads back."""
        return to_json(
            {"version": VERSION, "run_id": self.run_id, "events": list(map(fields_of, self.events))}
        ).decode()

    def to_html(self, *, redact: Redactor | Sequence[Redactor] | None = None) -> str:
        """The replay: one page that works offline. Save it as UTF-8.

        Args:
            redact: One `Redactor` or several. They cover all that users, stages and models wrote: inputs,
                outputs, sessions, prompts, tool calls and failures. The journal itself is not changed.

        Raises:
            StoreError: The journal is damaged.
        """
        redactors = redact if isinstance(redact, list | tuple) else [] if redact is None else [redact]
        if not all(isinstance(each, Redactor) for each in redactors):
            raise ConfigurationError(
                'redact must be a Redactor, as in Redactor(r"\\d{16}", "[card]"), or a list.'
            )
        return render(self.run_id, self.events, cast(Sequence[Redactor], redactors))

    @classmethod
    def from_json(cls, text: str | bytes) -> "Journal":
        """Read a journal that was saved as JSON.

        Args:
            text: What `to_json` gave.

        Raises:
            StoreError: It is no journal, is damaged, or was written by a newer release.
        """
        try:
            data = from_json(text)
            version, run_id, events = data["version"], data["run_id"], data["events"]
        except (ValueError, LookupError, TypeError):
            raise StoreError("This is not a journal. Pass what Journal.to_json() gave.") from None
        if version != VERSION:
            raise StoreError(
                f"The journal has version {version!r}, and this release reads {VERSION}. Upgrade tramai."
            )
        return cls(str(run_id), decode(run_id, map(to_json, events if isinstance(events, list) else ())))


@cache
def _events() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def read_event(record: Any) -> Event:
    return _events().validate_python(record)


def decode(run_id: str, records: Iterable[bytes]) -> list[Event]:
    """Encoded events, numbered, and checked to add up to a run."""
    try:
        events = [_events().validate_json(record) for record in records]
    except ValueError:
        raise damaged(run_id) from None
    check(run_id, events)
    return [replace(event, run_id=run_id, sequence=number) for number, event in enumerate(events, 1)]


def check(run_id: str, events: list[Event]) -> None:
    try:
        if History(events[:1]).status == "running" and History(events).opening.data["fingerprint"]:
            return
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise damaged(run_id)


def damaged(run_id: str) -> StoreError:
    return StoreError(
        f"The journal of the run {run_id!r} is damaged. Restore it from a backup, or delete the run."
    )

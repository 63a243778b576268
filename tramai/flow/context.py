"""What a stage, a validator or a route function knows of its run."""

from typing import Any


class StageContext:
    """A stage's parameter of this type is filled in. To call a stage in a test, make one with keywords."""

    def __init__(
        self,
        *,
        input: Any = None,
        received: Any = None,
        notes: list[Any] | None = None,
        session: dict[str, Any] | None = None,
        feedback: str | None = None,
        attempt: int = 1,
        visit: int = 1,
        run_id: str = "",
        step_id: str = "",
        session_id: str | None = None,
    ) -> None:
        self.input: Any = input
        self.received: Any = received
        self.notes: list[Any] = [] if notes is None else notes
        self.session: dict[str, Any] = {} if session is None else session
        self.feedback, self.attempt, self.visit = feedback, attempt, visit
        self.run_id, self.step_id, self.session_id = run_id, step_id, session_id

    def say(self, text: str) -> None:
        """Address the user, through the run's events. No model sees it."""

    def emit(self, data: Any) -> None:
        """Give `on_event` an event of the kind "emitted", at once. This is how a stage streams tokens.

        The event's `data` is `{"data": data, "attempt": n}`, so a listener can drop the text of an attempt
        that was tried again. It is not journalled, and on Temporal this does nothing.

        Args:
            data: Anything that can be written as JSON.

        Raises:
            ConfigurationError: In a route function.
        """

"""What a stage, a validator or a route function knows of its run."""

from typing import Any


class StageContext:
    """What a stage knows of its run. A stage's parameter of this type is filled in.

    To call a stage in a test, make one with keywords. Each becomes an attribute.

    Args:
        input: The input of the flow, or sub-flow.
        received: The stage's own input. In a join or an error handler, that of the forking or failed stage.
        notes: What routes have remembered, oldest first, as JSON data.
        session: A JSON dictionary. Changes count only if the attempt succeeds.
        feedback: Why the last attempt was rejected.
        attempt: Which attempt this is, from 1.
        visit: Which visit to this stage on its path this is, from 1.
        run_id: The run.
        step_id: The step. With `run_id` it makes an idempotency key.
        session_id: Whose session this is.

    Example:
        ```python
        await draft("Closed Monday", writer, StageContext(feedback="Too short."))
        ```
    """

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
        """Address the user, with an event of the kind "message". No model sees it.

        Args:
            text: The message. It is kept in the journal.
        """

    def emit(self, data: Any) -> None:
        """Give `on_event` an event of the kind "emitted", at once. This is how a stage streams tokens.

        The event's `data` is `{"data": data, "attempt": n}`, so a listener can drop the text of an attempt
        that was tried again. It is not journalled, and on Temporal this does nothing.

        Args:
            data: Anything that can be written as JSON.

        Raises:
            ConfigurationError: In a route function.
        """

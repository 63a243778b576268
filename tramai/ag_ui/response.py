"""The body of an AG-UI response: a run's events as server-sent events."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any, overload

from tramai.ag_ui.request import Request
from tramai.concurrency.threads import call_plugin
from tramai.core import logs
from tramai.core.call_events import CallEvent
from tramai.core.checks import a_type
from tramai.core.errors import ApprovalRequired, ConfigurationError, TramaiError
from tramai.core.extras import require

OnPause = Callable[[str, ApprovalRequired], object]
Explain = Callable[[Exception], str]


@overload
def encode(
    stream: AsyncIterator[CallEvent[Any]],
    request: Request | None = None,
    *,
    on_pause: OnPause | None = None,
    explain: Explain | None = None,
) -> AsyncIterator[str]: ...
@overload
def encode(
    stream: Iterator[CallEvent[Any]],
    request: Request | None = None,
    *,
    on_pause: OnPause | None = None,
    explain: Explain | None = None,
) -> Iterator[str]: ...
def encode(
    stream: Any,
    request: Request | None = None,
    *,
    on_pause: OnPause | None = None,
    explain: Explain | None = None,
) -> Any:
    """Give a call's events as AG-UI's, for a response of the type `text/event-stream`.

    A failure ends the run with `RUN_ERROR`, and a pause with an interrupt. Neither is raised.

    Example:
        request = read_request(body)
        events = encode(support.chat(request.history, request.text), request, on_pause=keep)

    Args:
        stream: A stream of `CallEvent`s, async or blocking. It is closed when the result ends or is closed.
        request: What `read_request` gave. Without it, ids are new and the client keeps retracted text.
        on_pause: Gets a new id and the `ApprovalRequired`, and keeps its `state` on the server. The client is
            sent only the id, which comes back as `pause_id`. It may be async if `stream` is.
        explain: Gives the client's text for an error. By default that only names the error's type, as an
            error's own text can name hosts and files.

    Returns:
        The response's text, piece by piece: an async iterator if `stream` is one, and else a blocking one.

    Raises:
        ConfigurationError: An argument is of the wrong kind.
    """
    require("ag-ui", "tramai.ag_ui", "ag_ui")
    if not isinstance(request, Request | None):
        raise ConfigurationError(f"request must be what read_request gave, not {a_type(type(request))}.")
    if isinstance(stream, AsyncIterator):
        return _async_body(stream, _Writer(request, on_pause, explain))
    if not isinstance(stream, Iterator):
        raise ConfigurationError(f"encode takes a Stream[CallEvent[T]], not {a_type(type(stream))}.")
    if inspect.iscoroutinefunction(on_pause):
        raise ConfigurationError("With a blocking stream, on_pause must be a plain function.")
    return _blocking_body(stream, _Writer(request, on_pause, explain))


class _Writer:
    def __init__(self, request: Request | None, on_pause: OnPause | None, explain: Explain | None) -> None:
        from ag_ui.encoder import EventEncoder

        from tramai.ag_ui.events import Run, new_id

        self.run, self.pause_id, self.on_pause = Run(request), new_id(), on_pause or _cannot_pause
        self._encoder, self._explain = EventEncoder(), explain

    def text(self, events: Iterable[Any]) -> list[str]:
        return [self._encoder.encode(each) for each in events]

    def failure(self, error: Exception) -> list[str]:
        if not isinstance(error, TramaiError) or error.report is None:  # else the engine has logged it
            logs.log(logs.ERROR, "tramai.ag_ui_failed", exc_info=error)
        kind = type(error).__name__
        return self.text(
            self.run.failed(self._explain(error) if self._explain else f"The run failed: {kind}.", kind)
        )


def _cannot_pause(pause_id: str, paused: ApprovalRequired) -> None:
    raise ConfigurationError(
        "A tool needs approval, and nothing keeps the call's state. Pass on_pause= to encode."
    )


async def _async_body(stream: Any, writer: _Writer) -> AsyncIterator[str]:
    try:
        yield "".join(writer.text(writer.run.started()))
        try:
            async for event in stream:
                for text in writer.text(writer.run.translate(event)):
                    yield text
            return
        except ApprovalRequired as paused:
            await call_plugin(writer.on_pause, writer.pause_id, paused)
            ending = writer.text(writer.run.paused(writer.pause_id, paused.calls))
    except Exception as error:
        ending = writer.failure(error)
    finally:
        if hasattr(stream, "aclose"):
            await stream.aclose()
    for text in ending:
        yield text


def _blocking_body(stream: Any, writer: _Writer) -> Iterator[str]:
    try:
        yield from writer.text(writer.run.started())
        try:
            for event in stream:
                yield from writer.text(writer.run.translate(event))
        except ApprovalRequired as paused:
            writer.on_pause(writer.pause_id, paused)
            yield from writer.text(writer.run.paused(writer.pause_id, paused.calls))
    except Exception as error:
        yield from writer.failure(error)
    finally:
        if hasattr(stream, "close"):
            stream.close()

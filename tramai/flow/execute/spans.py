"""OpenTelemetry spans for a run and its steps. Nothing here imports it unless the application has."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tramai.flow.events import Event
from tramai.flow.schedule.history import History
from tramai.service.options import CURRENT

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, Tracer

_ENDS = ("step.completed", "step.failed", "step.stopped", "step.paused", "step.sleeping", "step.waiting")


def tracer_among(observers: Iterable[object]) -> "Tracer | None":
    """That of an `OpenTelemetryObserver` of the engine or the caller, else that of the global provider."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    tracers = (getattr(each, "_tracer", None) for each in (*observers, *CURRENT.get().observers))
    return next((each for each in tracers if isinstance(each, trace.Tracer)), None) or trace.get_tracer(
        "tramai"
    )


class StepSpans:
    """Follows a run's events. `parent` is the W3C `traceparent` of the run's span, if it has one."""

    def __init__(self, tracer: "Tracer | None", run_id: str, parent: str | None) -> None:
        self._tracer, self._run_id, self.parent = tracer, run_id, parent
        self._open: dict[str, Span] = {}

    def follow(self, event: Event) -> None:
        if self._tracer is None or event.step_id is None:
            return
        if event.kind == "step.started":
            attributes = {
                "tramai.run_id": self._run_id,
                "tramai.step_id": event.step_id,
                "tramai.stage": event.stage or "",
            }
            parent = self._context_of(event.step_id)
            self._open[event.step_id] = self._tracer.start_span(
                f"step {event.stage}", parent, attributes=attributes
            )
        elif event.kind in _ENDS and (span := self._open.pop(event.step_id, None)) is not None:
            _describe(span, event)
            span.end()

    def inside(self, step_id: str) -> contextlib.AbstractContextManager[Any]:
        """Makes a step's span the parent of what its stage does."""
        return _current(self._open[step_id]) if step_id in self._open else contextlib.nullcontext()

    def close(self) -> None:
        """End the spans of sub-flows that wait or were stopped."""
        while self._open:
            self._open.popitem()[1].end()

    def _context_of(self, step_id: str) -> "Context | None":
        from opentelemetry.trace import set_span_in_context

        while step_id := step_id.rpartition("/")[0]:
            if step_id in self._open:  # the sub-flow around it
                return set_span_in_context(self._open[step_id])
        return None if self.parent is None else _extracted(self.parent)


@contextlib.contextmanager
def run_span(tracer: "Tracer | None", flow: str, run_id: str, history: History) -> Iterator[StepSpans]:
    """A span under the caller's for one `run` or `resume`, which links to the run's first."""
    if tracer is None:
        yield StepSpans(None, run_id, None)
        return
    from opentelemetry import trace

    links = (
        [trace.Link(trace.get_current_span(_extracted(history.trace)).get_span_context())]
        if history.trace
        else []
    )
    name = f"{'run' if history.status == 'new' else 'resume'} {flow}"
    span = tracer.start_span(name, attributes={"tramai.run_id": run_id, "tramai.flow": flow}, links=links)
    if not span.is_recording():
        with _current(span):  # so that the calls inside follow the sampler's choice
            yield StepSpans(None, run_id, None)
        return
    steps = StepSpans(tracer, run_id, _traceparent(span))
    try:
        with _current(span):
            yield steps
        if history.ending is not None:
            _describe(span, history.ending)
    except Exception as error:
        _fail(span, type(error).__name__)
        raise
    finally:
        steps.close()
        span.end()


def _describe(span: "Span", ending: Event) -> None:
    span.set_attribute("tramai.status", ending.kind.partition(".")[2])
    if "failure" in ending.data:
        _fail(span, ending.data["failure"]["code"])


def _fail(span: "Span", kind: str) -> None:
    """With no message, which may quote a user's text."""
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _current(span: "Span") -> contextlib.AbstractContextManager[Any]:
    from opentelemetry.trace import use_span

    return use_span(span, record_exception=False, set_status_on_exception=False)


def _traceparent(span: "Span") -> str:
    from opentelemetry.trace import set_span_in_context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier, set_span_in_context(span))
    return carrier["traceparent"]


def _extracted(traceparent: str) -> "Context":
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({"traceparent": traceparent})

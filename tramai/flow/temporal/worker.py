"""`temporal_worker`: runs the workflows and the stages of a task queue."""

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.worker import Interceptor, Worker, WorkflowInterceptorClassInput

from tramai.core.errors import ConfigurationError
from tramai.engine.engine import TramaiEngine
from tramai.flow.catalog import Catalog
from tramai.flow.flow import Flow
from tramai.flow.lifecycle import check_session_store
from tramai.flow.temporal.activities import HEARTBEAT, Activities
from tramai.flow.temporal.checks import check_connection
from tramai.flow.temporal.library import Library
from tramai.flow.temporal.workflow import FIND_GRAPH, FlowWorkflow
from tramai.storage.sessions import SessionStore


def temporal_worker(
    client: Client,
    engine: TramaiEngine | None = None,
    *,
    task_queue: str,
    flows: Iterable[Flow[Any, Any]] = (),
    stages: Mapping[str, Callable[..., Any] | Flow[Any, Any]] | None = None,
    sessions: SessionStore | None = None,
    **options: Any,
) -> Worker:
    """Make a worker that runs the flows of a task queue.

    Args:
        client: What `await temporalio.client.Client.connect(...)` gives.
        engine: Makes the services that stages ask for. Optional if none does.
        task_queue: The queue to serve.
        flows: The flows written in code. Give every worker of a queue the same ones.
        stages: The functions and flows that a flow from data may name.
        sessions: A session store that all workers share. A run with a `session_id` needs one.
        **options: Passed on to Temporal's `Worker`, such as `graceful_shutdown_timeout`.

    Returns:
        A `temporalio.worker.Worker`, to use with `async with` or `await worker.run()`.

    Raises:
        ConfigurationError: An argument is not valid, a flow has mistakes, or a stage needs an engine.

    Example:
        ```python
        await temporal_worker(client, engine, task_queue="notices", flows=[flow]).run()
        ```
    """
    check_connection(client, task_queue)
    if isinstance(flows, Flow):
        raise ConfigurationError("flows must be a list of flows. Pass flows=[flow].")
    check_session_store(sessions)
    library, catalog = Library(flows, stages or {}), Catalog(engine)
    for graph in library.graphs.values():
        catalog.services(graph)
    own = Activities(library, catalog, sessions)
    defaults: dict[str, Any] = {
        "max_heartbeat_throttle_interval": timedelta(seconds=HEARTBEAT),
        "sticky_queue_schedule_to_start_timeout": timedelta(
            seconds=2
        ),  # how long a dead worker is waited for
    }
    return Worker(
        client,
        task_queue=task_queue,
        workflows=[FlowWorkflow, *options.pop("workflows", ())],
        activities=[
            own.open,
            own.step,
            own.save,
            own.record,
            own.decide,
            own.cancel_children,
            *options.pop("activities", ()),
        ],
        interceptors=[_Lend(library), *options.pop("interceptors", ())],
        **defaults | options,
    )


class _Lend(Interceptor):
    """Temporal makes the workflow's instances, and this is its way to hand them something of the worker's."""

    def __init__(self, library: Library) -> None:
        self._library = library

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> None:
        input.unsafe_extern_functions[FIND_GRAPH] = self._library.find

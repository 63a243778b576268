"""Arguments that the runner and the worker share."""

from typing import Any

from temporalio.client import Client

from tramai.core.errors import ConfigurationError
from tramai.flow.define.graph import Graph
from tramai.flow.flow import Flow
from tramai.flow.lifecycle import checked_id


def check_connection(client: object, task_queue: object) -> None:
    if not isinstance(client, Client):
        raise ConfigurationError(
            f"client must be what `await temporalio.client.Client.connect(...)` gives, not a "
            f"{type(client).__name__}."
        )
    checked_id("task_queue", task_queue)


def graph_of(flow: Flow[Any, Any]) -> Graph:
    if not isinstance(flow, Flow):
        raise ConfigurationError(f"On Temporal, pass the Flow itself, not {flow!r:.80}.")
    return flow._graph()

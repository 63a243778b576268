"""Checks of the arguments of the runner and the worker."""

from typing import Any

from temporalio.client import Client

from tramai.core.errors import ConfigurationError
from tramai.flow import lifecycle
from tramai.flow.define.graph import Graph
from tramai.flow.flow import Flow
from tramai.service.options import CURRENT


def check_connection(client: object, task_queue: object) -> None:
    if not isinstance(client, Client):
        raise ConfigurationError(
            f"client must be what `await temporalio.client.Client.connect(...)` gives, not a "
            f"{type(client).__name__}."
        )
    lifecycle.checked_id("task_queue", task_queue)


def graph_of(flow: Flow[Any, Any]) -> Graph:
    if not isinstance(flow, Flow):
        raise ConfigurationError(f"On Temporal, pass the Flow itself, not {flow!r:.80}.")
    return flow._graph()


def checked_recording(recording: str) -> str:
    if recording == "off":
        raise ConfigurationError(
            'Temporal records every run, so recording cannot be "off". Use a FlowRunner.'
        )
    return lifecycle.checked_recording(recording)


def refuse_api_keys() -> None:
    if CURRENT.get().api_keys is not None:
        raise ConfigurationError(
            "api_keys cannot reach Temporal's workers, since keys are never stored. Leave the option out, "
            "and let each stage look up its tenant's keys and give them to with_options."
        )

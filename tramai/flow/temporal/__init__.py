"""Runs flows on Temporal, where any worker can finish what another began."""

from tramai.core.extras import require

require("temporal", "tramai.flow.temporal", "temporalio")

from tramai.flow.temporal.runner import TemporalRunner  # noqa: E402
from tramai.flow.temporal.worker import temporal_worker  # noqa: E402

__all__ = ["TemporalRunner", "temporal_worker"]

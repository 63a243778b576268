"""Plans for recurring tasks, which are run as flows, scored, and reused when they work."""

from tramai.planner.plan import Plan, PlanNode
from tramai.planner.planner import Planner
from tramai.planner.sqlite import SqlitePlanStore
from tramai.planner.stages import STAGES
from tramai.planner.strategy import PlanRecord, ThresholdStrategy
from tramai.planner.task import PlanError, PlanOutcome, PlanTask, PlanTrial

__all__ = [
    "STAGES",
    "Plan",
    "PlanError",
    "PlanNode",
    "PlanOutcome",
    "PlanRecord",
    "PlanTask",
    "PlanTrial",
    "Planner",
    "SqlitePlanStore",
    "ThresholdStrategy",
]

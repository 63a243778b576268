"""See every call, and measure a method on labelled cases."""

from tramai.quality.cases.files import load_cases
from tramai.quality.evaluation.comparison import Comparison
from tramai.quality.evaluation.evaluate import evaluate
from tramai.quality.evaluation.evaluation import Evaluation
from tramai.quality.log.log import SqliteCallLog
from tramai.quality.statistics import Estimate
from tramai.quality.tuning.tune import tune
from tramai.quality.tuning.tuning import Tuning

__all__ = [
    "Comparison",
    "Estimate",
    "Evaluation",
    "SqliteCallLog",
    "Tuning",
    "evaluate",
    "load_cases",
    "tune",
]

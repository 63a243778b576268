"""See every call, and measure a method on labelled cases."""

from tramai.quality.cases.files import load_cases
from tramai.quality.evaluation.comparison import Comparison
from tramai.quality.evaluation.evaluate import evaluate
from tramai.quality.evaluation.evaluation import Evaluation
from tramai.quality.log.log import SqliteCallLog
from tramai.quality.statistics import Estimate

__all__ = ["Comparison", "Estimate", "Evaluation", "SqliteCallLog", "evaluate", "load_cases"]

"""See every call, and measure a method on labelled cases."""

from tramai.quality.cases.files import load_cases
from tramai.quality.statistics import Estimate

__all__ = ["Estimate", "load_cases"]

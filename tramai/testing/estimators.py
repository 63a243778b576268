"""Each way in which tokens have been estimated.

A budget or an allowance lowers `max_tokens` by the estimate of the input, and `max_tokens` is a part of the
recorded request. So a recording keeps the estimator that it was made with.
"""

from typing import Literal

from tramai.core.tokens import BY_LENGTH, ESTIMATOR, Estimator

ESTIMATORS: dict[Literal[1, 2], Estimator] = {1: BY_LENGTH, 2: ESTIMATOR}

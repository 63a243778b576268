"""Each way in which tokens have been estimated.

A budget or an allowance lowers `max_tokens` by the estimate of the input, and `max_tokens` is a part of the
recorded request. So a recording keeps the estimator that it was made with.
"""

from typing import Literal

from tramai.core.messages import Attachment
from tramai.core.tokens import ESTIMATOR, Estimator


def _text_by_length(text: str) -> int:
    plain = len(text.encode("ascii", "ignore"))
    return (plain + 3) // 4 + len(text) - plain


def _attachment_by_length(attachment: Attachment) -> int:
    if attachment.data is None or (attachment.media_type or "").startswith("image/"):
        return 1600
    if attachment.media_type == "application/pdf":
        return 1600 * (1 + len(attachment.data) // 50_000)
    return len(attachment.data) // 4


ESTIMATORS: dict[Literal[1, 2], Estimator] = {
    1: Estimator(_text_by_length, _attachment_by_length),
    2: ESTIMATOR,
}

"""How values are written in pages and summaries."""

import json
import math
from datetime import UTC, datetime
from typing import Any


def date(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, indent=2, ensure_ascii=False)


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if cost >= 1 or cost <= 0:
        return f"${cost:,.2f}"
    return f"${cost:.{max(4, 1 - math.floor(math.log10(cost)))}f}"  # at least two digits that are not 0


def duration(seconds: float) -> str:
    for unit, size, lesser, lesser_size in (
        ("d", 86400, "h", 3600),
        ("h", 3600, "min", 60),
        ("min", 60, "s", 1),
    ):
        if seconds >= size:
            whole, rest = divmod(int(seconds), size)
            return f"{whole} {unit} {rest // lesser_size} {lesser}"
    return (
        f"{seconds:.1f} s"
        if seconds >= 0.9995
        else f"{seconds * 1000:.0f} ms"
        if seconds >= 0.001
        else "<1 ms"
    )

"""Tool names that every vendor accepts."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence

from tramai.tools.definition import Tool

_LONGEST = 64


def by_wire_name(tools: Sequence[Tool]) -> dict[str, Tool]:
    """A name depends on no order, so that it means the same in a stored conversation."""
    plain = [re.sub(r"[^a-zA-Z0-9_-]", "_", each.name) for each in tools]
    counts = Counter(plain)
    named = {}
    for name, each in zip(plain, tools, strict=True):
        if len(name) > _LONGEST or (counts[name] > 1 and name != each.name):
            digest = hashlib.sha256(each.name.encode()).hexdigest()[:8]
            name = f"{name[: _LONGEST - 9]}_{digest}"
        named[name] = each
    return named

"""What the dialects of JSON Schema share."""

import json
import re
from typing import Any

from tramai_structured.shape import Schema

FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
# Lookarounds, back references, flags, word boundaries and Unicode classes.
UNPORTABLE_PATTERN = re.compile(r"\(\?(?!:)|\\[1-9bBpPkAZz]")

_NOT_FOR_THE_MODEL = frozenset(
    {"title", "discriminator", "$defs", "definitions", "$schema", "$id", "$comment"}
)


class Unfit(Exception):
    """The dialect cannot allow all that the schema does."""


def described(result: Schema, left_out: dict[str, Any]) -> Schema:
    """Move the keywords that a dialect refuses into the description. Validation still applies them."""
    notes = [
        f"{key}: {json.dumps(value, ensure_ascii=False)}"
        for key, value in left_out.items()
        if key not in _NOT_FOR_THE_MODEL
    ]
    if notes:
        result["description"] = f"{result.get('description', '')} ({', '.join(notes)})".lstrip()
    return result

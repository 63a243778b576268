"""How Gemini names functions and models."""

import re
from urllib.parse import quote

_PREFIX = "fn__"  # a function's name must start with a letter or an underscore


def to_gemini(name: str) -> str:
    return name if re.match("[A-Za-z_]", name) else _PREFIX + name


def from_gemini(name: str) -> str:
    return re.sub(f"^{_PREFIX}(?=[0-9-])", "", name)


def model_path(model: str) -> str:
    return f"/models/{quote(model.removeprefix('models/'), safe='@')}"

"""A flow's outline as a Mermaid flowchart."""

import itertools
import re
from collections.abc import Iterator

from tramai.flow.define.arrows import arrows
from tramai.flow.values import Json

_LINES = {"plain": "-->", "fork": "==>", "join": "==>", "error": "-.->"}
_SHAPES = {"end": ("([", "])"), "pause": ("{{", "}}"), "sleep": ("[/", "/]"), "stage": ("[", "]")}

# Mermaid reads Markdown, HTML and icons in a quoted label, and "direction TB" anywhere in a line.
_SPECIAL = re.compile(r"[^\w ,-]|(?<![^\W_])[_-]|[_-](?![^\W_])|(?<=direction) ")


def to_mermaid(outline: Json) -> str:
    return "\n".join(["flowchart TD", *_lines(outline, itertools.count(), "    ")]) + "\n"


def _lines(outline: Json, numbers: Iterator[int], indent: str) -> Iterator[str]:
    """Ids are numbers, as a stage may be named like a keyword, such as "end"."""
    ids = {}
    for stage in [{"name": "START", "kind": "end"}, *outline["stages"], {"name": "END", "kind": "end"}]:
        id = ids[stage["name"]] = f"n{next(numbers)}"
        label = _quoted(stage["name"])
        if stage["kind"] == "flow":
            yield f"{indent}subgraph {id} [{label}]"
            yield from _lines(stage["flow"], numbers, indent + "    ")
            yield f"{indent}end"
        else:
            left, right = _SHAPES[stage["kind"]]
            yield f"{indent}{id}{left}{label}{right}"
    for arrow in arrows(outline):
        label = f"|{_quoted(arrow.label)}|" if arrow.label else ""
        yield f"{indent}{ids[arrow.source]} {_LINES[arrow.kind]}{label} {ids[arrow.target]}"


def _quoted(text: str) -> str:
    return '"' + _SPECIAL.sub(lambda match: f"#{ord(match[0])};", text) + '"'

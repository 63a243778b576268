"""Descriptions from docstrings in the Google, NumPy or Sphinx style."""

import inspect
import re
from collections.abc import Collection

_PARAMETERS = ("args", "arguments", "parameters", "params", "keyword args", "keyword arguments")
_OTHERS = ("returns", "return", "raises", "yields")
_SPHINX = re.compile(r":param (?:[^:]* )?(\w+):\s*(.*)")
_ENTRY = re.compile(r"(\w+)(?: ?\(.*?\))?\s*(?::\s*(.*))?")


def read_docstring(docstring: str | None, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The description of the function, and that of each parameter in `names` that has one."""
    lines = inspect.cleandoc(docstring or "").splitlines()
    summary: list[str] = []
    described: dict[str, list[str]] = {}
    target, section, underlined, entry_indent = summary, None, False, None
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        text, indent = line.strip(), len(line) - len(line.lstrip())
        title, has_rule = text.lower().removesuffix(":"), following.strip().startswith("---")
        if title in _PARAMETERS + _OTHERS and (text.endswith(":") or has_rule):
            target, section, underlined, entry_indent = [], title, has_rule, None
        elif text.startswith("---"):
            continue
        elif sphinx := _SPHINX.fullmatch(text):
            target = described[sphinx[1]] = [sphinx[2]]
        elif re.match(r":(type|returns?|rtype|raises)\b", text):
            target = []
        elif section in _PARAMETERS and entry_indent in (None, indent) and (entry := _ENTRY.fullmatch(text)):
            entry_indent = indent
            target = described[entry[1]] = [] if underlined else [entry[2] or ""]  # NumPy has the type there
        else:
            target.append(line if target is summary else text)
    texts = {name: " ".join(parts).strip() for name, parts in described.items() if name in names}
    return "\n".join(summary).strip(), {name: text for name, text in texts.items() if text}

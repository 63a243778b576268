"""Prompts with `{{ path }}` in them. Not Jinja: even in its sandbox, a loop or `**` can run for ever."""

import re

from tramai.flow.spec.lookups import MAX_BUILT, MISSING, Path, Sources, descend, read_path
from tramai.flow.spec.mistakes import Mistakes, shown
from tramai.flow.values import Json
from tramai.service.arguments import as_text

_MARK = re.compile(r"""\{\{ *+(?:"([^"\n]{0,200}+)"|([\w$][\w$.\[\]-]{0,200}+)) *+\}\}|\{[{%]""")


class Template:
    def __init__(self, source: str, place: str, found: Mistakes) -> None:
        self._parts: list[str | Path] = []
        end = 0
        for mark in _MARK.finditer(source):
            quoted, path = mark.groups()
            if quoted is None and path is None:
                found.add(
                    place,
                    f"{shown(source[mark.start() : mark.start() + 30])} is not a name in braces. A template "
                    "takes {{ name }} and {{ name.key }}, and no filter, sum, loop or condition. "
                    'To show such marks, write {{ "{{" }}.',
                )
                break
            self._parts += [source[end : mark.start()], read_path(path, place, found) if path else quoted]
            end = mark.end()
        self._parts.append(source[end:])

    def paths(self) -> list[Path]:
        return [part for part in self._parts if isinstance(part, Path)]

    def render(self, sources: Sources) -> tuple[str, bool]:
        """The text, and whether any of the stage's input is in it."""
        texts, size, has_input = [], 0, False
        for part in self._parts:
            if isinstance(part, Path):
                root, value = _look_up(part, sources)
                part, has_input = as_text(value), has_input or root == "$"
            if (size := size + len(part)) > MAX_BUILT:
                raise ValueError(f"The filled template has more than {MAX_BUILT:,} characters.")
            texts.append(part)
        return "".join(texts), has_input


def _look_up(path: Path, sources: Sources) -> tuple[str, Json]:
    if path.text.startswith("$"):
        return path.root, path.get(sources)
    name, value = path.keys[0], MISSING
    for root in ("$", "$input", "$session"):
        if isinstance(sources[root], dict) and name in sources[root]:
            value = descend(sources[root], path.keys)
            break
        if name == "input":
            value = descend(sources[root], path.keys[1:])
            break
    if value is MISSING:
        raise LookupError(
            f"The template uses {path.text!r}, which is not in the stage's input, the flow's input "
            "or the session."
        )
    return root, value

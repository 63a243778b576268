"""Separates the <think> block with which some models begin a reply.

Some chat templates write the opening tag themselves. The reply then has only a closing one, on its own line.
"""

import re
from typing import Literal

_OPEN, _CLOSE = "<think>", "</think>"
_BARE_CLOSE = re.compile(r"^[ \t]*</think>[ \t\r]*$", re.MULTILINE)


def strip_think(text: str) -> str:
    """`text` without its leading reasoning. A block that is never closed leaves nothing."""
    if text.lstrip().startswith(_OPEN):
        return text.partition(_CLOSE)[2].lstrip()
    return text[close.end() :].lstrip() if (close := bare_close(text)) else text


def bare_close(text: str) -> re.Match[str] | None:
    """The closing tag of a block that has no opening tag."""
    close = _BARE_CLOSE.search(text) if _CLOSE in text else None
    return close if close and text.find(_OPEN, 0, close.start()) < 0 else None


class ThinkFilter:
    """`strip_think` for text that comes in pieces. It holds back what may yet open a block.

    With `expects_bare_close` it holds back all text until that tag, or for good if none comes.
    `thoughts` collects the reasoning, for the caller to take.
    """

    def __init__(self, *, expects_bare_close: bool = False) -> None:
        self.thoughts: list[str] = []
        self._expects_bare_close = expects_bare_close
        self._place: Literal["before", "inside", "unopened", "after", "answer"] = "before"
        self._earlier: list[str] = []
        self._lines: list[str] = []  # whole ones, while a bare closing tag is awaited
        self._saw_open = False  # in those lines, so the answer only speaks of the tags
        self._held = ""

    def feed(self, piece: str) -> str:
        if self._place == "answer":
            return piece
        text, self._held = self._held + piece, ""
        if self._place == "before":
            start = text.lstrip()
            if _OPEN.startswith(start):
                self._earlier.append(text[: len(text) - len(start)])
                self._held = start
                return ""
            if start.startswith(_OPEN):
                self._place, text = "inside", start.removeprefix(_OPEN)
            else:
                text, self._earlier = "".join(self._earlier) + text, []
                if not (self._expects_bare_close or bare_close(text)):
                    self._place = "answer"
                    return text
                self._place = "unopened"
        if self._place != "after":
            rest = self._inside(text) if self._place == "inside" else self._unopened(text)
            if rest is None:
                return ""
            text = rest
        text = text.lstrip()
        self._place = "answer" if text else "after"
        return text

    def _inside(self, text: str) -> str | None:
        """What follows the block, once it is closed."""
        thought, closed, rest = text.partition(_CLOSE)
        if not closed and (start := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[start:]):
            thought, self._held = thought[:start], thought[start:]
        self.thoughts.append(thought)
        return rest if closed else None

    def _unopened(self, text: str) -> str | None:
        """Likewise. Only a whole line can show that the tag stands alone."""
        self._earlier.append(text)
        if "\n" not in text:
            return None
        lines, _, last = "".join(self._earlier).rpartition("\n")
        self._earlier = [last]
        self._lines.append(lines + "\n")
        self._saw_open = self._saw_open or _OPEN in lines.partition(_CLOSE)[0]
        if (
            self._saw_open
            or not bare_close(lines)
            or not (close := bare_close(whole := "".join(self._lines)))
        ):
            return None
        self.thoughts.append(whole[: close.start()])
        return whole[close.end() :] + last

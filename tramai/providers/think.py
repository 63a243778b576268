"""Removes the <think> block with which some models begin a reply."""

from typing import Literal

_OPEN, _CLOSE = "<think>", "</think>"


def strip_think(text: str) -> str:
    """`text` without a leading <think> block. A block that is never closed leaves nothing."""
    if not text.lstrip().startswith(_OPEN):
        return text
    return text.partition(_CLOSE)[2].lstrip()


class ThinkFilter:
    """`strip_think` for text that comes in pieces. It holds back what may yet open a block."""

    def __init__(self) -> None:
        self._place: Literal["before", "inside", "after", "answer"] = "before"
        self._space: list[str] = []
        self._held = ""

    def feed(self, piece: str) -> str:
        if self._place == "answer":
            return piece
        text, self._held = self._held + piece, ""
        if self._place == "before":
            start = text.lstrip()
            if _OPEN.startswith(start):
                self._space.append(text[: len(text) - len(start)])
                self._held = start
                return ""
            if not start.startswith(_OPEN):
                self._place = "answer"
                return "".join(self._space) + text
            self._place = "inside"
        if self._place == "inside":
            thought, closed, text = text.partition(_CLOSE)
            if not closed:
                self._held = thought[-len(_CLOSE) :]
                return ""
        text = text.lstrip()
        self._place = "answer" if text else "after"
        return text

"""Read one JSON value, which may arrive in pieces, and mend its syntax on the way.

Mended: other quotes, bare keys, Python's literals, comments, a trailing comma, a comma missing at
the end of a line, raw line breaks and unknown escapes. Nothing is ever closed, filled in or skipped.
"""

import re
from typing import Any, Literal

from tramai_structured.errors import too_deep
from tramai_structured.strings import CLOSING_QUOTES, StringReader
from tramai_structured.values import MAX_DEPTH, number, same

# What streams listen to. "open" and "close" carry the container, "text" a piece of a string value,
# and "scalar" a finished string, number or literal.
Event = tuple[Literal["open", "close", "key", "text", "scalar", "comma"], Any]

LITERALS = {"true": True, "false": False, "null": None, "none": None}
NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*)(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]+)?")

_TOKEN = re.compile(r"([\s\ufeff\u200b]*+)(?:([\w$.+-]{1,4000})|(//|/\*|#\s|.))?", re.DOTALL)
_ELISION = re.compile(r"^\W*?(?:\.\.\.|…)|\b(?:more|remaining|rest of|omitted|truncated|so on|etc)\b", re.I)
_VALUE, _KEY, _COLON, _COMMA = "a value", "a key", "':'", "',' or a closing bracket"


def read_number(word: str) -> int | float | None:
    match = NUMBER.fullmatch(word) if len(word) < 4000 else None
    if match is None:
        return None
    return number(word) if match.lastindex else int(word)


class ValueReader:
    """A push parser. Once it is `done`, `value` is whole unless `fault` says why not."""

    def __init__(self, events: list[Event] | None = None) -> None:
        self.value: Any = None
        self.fault: str | None = None
        self.done = False
        self.is_data = False  # enough was read to tell it from brackets in prose
        self.open: list[Any] = []  # the containers not yet closed, outermost first
        self._events = events
        self._keys: list[str] = []
        self._repeats: list[tuple[str, Any, Any]] = []
        self._expected = _VALUE
        self._new_line = False
        self._string: StringReader | None = None
        self._comment_end = ""
        self._comment: list[str] = []

    def read(self, text: str, at: int) -> int:
        """Read on from `at`, and return where reading stopped: never inside a token."""
        size = len(text)
        while at < size and not self.done:
            if self._string is not None:
                at = self._read_string(self._string, text, at)
                if self._string is not None:
                    break
            elif self._comment_end:
                at = self._read_comment(text, at)
                if self._comment_end:
                    break
            else:
                match = _TOKEN.match(text, at)
                assert match is not None
                space, word, mark = match.groups()
                at += len(space)
                self._new_line = self._new_line or "\n" in space
                if match.end() == size and (mark is None or mark in "/#"):
                    break  # the next piece may make this token longer
                if self._word(word) if word else self._mark(mark):
                    at = match.end()
                else:
                    self.done = True
                    self.is_data = self.is_data or (word or mark).startswith(("...", "…"))
                    self.fault = f"expected {self._expected} but found {(word or mark)[:40]!r}"
        return at

    def _word(self, word: str) -> bool:
        if self._expected == _KEY:
            self._key(word)
        elif self._expected != _VALUE:
            return False
        elif word.lower() in LITERALS:
            self._scalar(LITERALS[word.lower()])
        else:
            try:
                value = read_number(word)
            except ValueError:
                return False
            if value is None:
                return False
            self._scalar(value)
        return True

    def _mark(self, mark: str) -> bool:
        expected = self._expected
        in_object = bool(self.open) and type(self.open[-1]) is dict
        if mark in CLOSING_QUOTES:
            if expected == _COMMA and in_object and self._new_line:
                self._expected = _KEY
            elif expected not in (_KEY, _VALUE):
                return False
            self._string = StringReader(mark)
            if self._expected == _VALUE:
                self._emit(("text", ""))
        elif mark == ":" and expected == _COLON:
            self._expected = _VALUE
            self.is_data = True
        elif mark == "," and expected == _COMMA:
            self._expected = _KEY if in_object else _VALUE
            self._emit(("comma", None))
        elif mark in "{[" and (
            expected == _VALUE or (expected == _COMMA and self._new_line and not in_object)
        ):
            self._open({} if mark == "{" else [])
        elif (mark == "}" and in_object and expected in (_KEY, _COMMA)) or (mark == "]" and not in_object):
            self._close()
        elif len(mark) == 2:
            self._comment_end = "*/" if mark == "/*" else "" if mark == "#\n" else "\n"
        else:
            return False
        return True

    def _read_string(self, string: StringReader, text: str, at: int) -> int:
        known = len(string.parts)
        at = string.read(text, at)
        if self._events is not None and self._expected == _VALUE and len(string.parts) > known:
            self._emit(("text", "".join(string.parts[known:])))
        if string.closed:
            self._string = None
            value = "".join(string.parts)
            if string.is_doubtful(value):
                self.fault = f"the backslashes in {value[:40]!r} are unclear; write a plain one as \\\\"
            if self._expected == _KEY:
                self._key(value)
            else:
                self.is_data = True
                self._scalar(value)
        return at

    def _read_comment(self, text: str, at: int) -> int:
        end = text.find(self._comment_end, at)
        if end < 0:
            end = len(text) - text.endswith("*")
            self._comment.append(text[at:end])
            return end
        comment = "".join(self._comment) + text[at:end]
        if (type(self.open[-1]) is list or "..." in comment) and _ELISION.search(comment):
            self.fault = "a comment stands for values that were left out; write them all"
        if self._comment_end == "*/":
            end += 2
        self._comment_end, self._comment = "", []
        return end

    def _key(self, key: str) -> None:
        self._keys[-1] = key
        self._expected = _COLON
        self._emit(("key", key))

    def _scalar(self, value: Any) -> None:
        self._attach(value)
        self._after_value()
        self._emit(("scalar", value))

    def _open(self, container: Any) -> None:
        if len(self.open) == MAX_DEPTH:
            raise too_deep()
        self._attach(container)
        self.open.append(container)
        self._keys.append("")
        self._expected = _KEY if type(container) is dict else _VALUE
        self._emit(("open", container))

    def _close(self) -> None:
        self._keys.pop()
        container = self.open.pop()
        self._after_value()
        self._emit(("close", container))

    def _attach(self, value: Any) -> None:
        if not self.open:
            self.value = value
        elif type(parent := self.open[-1]) is list:
            parent.append(value)
        else:
            key = self._keys[-1]
            if key in parent:
                self._repeats.append((key, parent[key], value))
            parent[key] = value

    def _after_value(self) -> None:
        self._expected = _COMMA
        self._new_line = False
        self.done = not self.open
        # A repeated key's second value is whole only now, and is compared before it can be handed on.
        while self._repeats and not self._is_open(self._repeats[-1][2]):
            key, first, second = self._repeats.pop()
            if not same(first, second):
                self.fault = f"the key {key[:40]!r} has two different values"

    def _is_open(self, value: Any) -> bool:
        return any(value is container for container in self.open)

    def _emit(self, event: Event) -> None:
        if self._events is not None and self.fault is None:
            self._events.append(event)

    def waiting_key(self) -> str:
        """The outermost object's latest key, which may not have a value yet."""
        return self._keys[0] if self._keys else ""

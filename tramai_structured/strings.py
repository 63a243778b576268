"""Read one quoted string, which may arrive in pieces."""

import re

CLOSING_QUOTES = {'"': '"', "'": "'", "“": "”", "‘": "’"}

_RUNS = {quote: re.compile(rf"[^\\{quote}]*") for quote in CLOSING_QUOTES.values()}
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}
_HEX = "[0-9a-fA-F]"
_PAIR = re.compile(rf"\\u([dD][89abAB]{_HEX}{{2}})\\u([dD][c-fC-F]{_HEX}{{2}})")
_CODE = re.compile(rf"\\(?:u{_HEX}{{4}}|x{_HEX}{{2}}|U00(?:0{_HEX}|10){_HEX}{{4}})")
_UNFINISHED = re.compile(
    rf"\\(?:x{_HEX}?|U{_HEX}{{0,7}}|u{_HEX}{{0,3}}|u[dD][89abAB]{_HEX}{{2}}(?:\\(?:u{_HEX}{{0,3}})?)?)?\Z"
)
# What is left when the `\n` of `C:\Users\new` or the `\t` of `\alpha \times` is read as an escape.
_DAMAGED = re.compile(r"[\b\f]|\t[a-z]{2}|\r\w|\\[\w .-]{0,80}[\n\t]\w|[\n\t][\w.-]{1,80}\\|:[\n\t]\w")


class StringReader:
    """Gathers the text up to the closing quote. An unknown escape such as `\\d` stays as written."""

    __slots__ = ("_escapes", "_quote", "closed", "parts")

    def __init__(self, opening_quote: str) -> None:
        self._quote = CLOSING_QUOTES[opening_quote]
        self._escapes: set[str] = set()
        self.parts: list[str] = []
        self.closed = False

    def read(self, text: str, at: int) -> int:
        """Read on from `at`, and return where reading stopped: never inside an escape."""
        run = _RUNS[self._quote].match
        while True:
            match = run(text, at)
            assert match is not None
            if match.end() > at:
                self.parts.append(match.group())
                at = match.end()
            if at == len(text):
                return at
            if text[at] == self._quote:
                self.closed = True
                return at + 1
            if _UNFINISHED.match(text, at):
                return at
            char, width = self._escape(text, at)
            self.parts.append(char)
            at += width

    def is_doubtful(self, value: str) -> bool:
        """Whether the backslashes of the finished string can be read in two ways."""
        escapes = self._escapes
        if "surrogate" in escapes:
            return True
        if "python" in escapes and "'" not in value:  # Python uses double quotes only around a '
            return True
        if "unknown" not in escapes:
            return False
        return "backslash" in escapes or ("control" in escapes and bool(_DAMAGED.search(value)))

    def _escape(self, text: str, at: int) -> tuple[str, int]:
        letter = text[at + 1]
        if letter in _CONTROLS:
            self._escapes.add("control")
            return _CONTROLS[letter], 2
        if letter == "\\":
            self._escapes.add("backslash")
            return letter, 2
        if letter in "\"'/" or letter == self._quote:
            return letter, 2
        if pair := _PAIR.match(text, at):
            return bytes.fromhex(pair[1] + pair[2]).decode("utf-16-be"), 12
        if code := _CODE.match(text, at):
            char = chr(int(code[0][2:], 16))
            if "\ud800" <= char <= "\udfff":
                self._escapes.add("surrogate")
                return "\ufffd", len(code[0])
            if letter == "u" or self._quote == "'":
                return char, len(code[0])
            if not char.isprintable():
                self._escapes.add("python")
                return char, len(code[0])
        self._escapes.add("unknown")
        return "\\", 1

"""Keeps credentials that a server echoes out of errors and replies."""

from collections.abc import Iterable, Mapping

from tramai.core.masking import MASK, masked

CREDENTIAL_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key", "x-amz-security-token")
# A shorter key is a placeholder such as "test" or "not-needed", which an honest reply may contain.
_REALISTIC_LENGTH = 16
# A reply keeps this much of a key, so that a stream need not hold back every word that ends in "s".
_SHOWN = 3


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        self._values = sorted(set(values) - {""}, key=len, reverse=True)
        self.realistic = [value for value in self._values if len(value) >= _REALISTIC_LENGTH]

    def with_headers(self, headers: Mapping[str, str], *more: str) -> "Secrets":
        """These and the credentials that a client of the user's put on a request."""
        found = (headers.get(name, "").rpartition(" ")[2] for name in CREDENTIAL_HEADERS)
        return Secrets([*self._values, *found, *more])

    def hide_in_error(self, text: str) -> str:
        return masked(text, self._values)

    def hide_in_reply(self, text: str) -> str:
        for value in self.realistic:
            if value in text:
                text = text.replace(value, value[:_SHOWN] + MASK)
        return text


class SecretFilter:
    """`Secrets.hide_in_reply` for text that comes in pieces."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._open = ""  # the end of the text so far, if a secret starts that way

    def feed(self, piece: str) -> str:
        if not self._secrets.realistic:
            return piece
        shown = min(len(self._open), _SHOWN)
        text = self._secrets.hide_in_reply(self._open + piece)
        start = len(text)
        for value in self._secrets.realistic:
            start = min(start, _open_start(text, value))
        self._open = text[start:]
        return text[shown : start + _SHOWN]


def _open_start(text: str, secret: str) -> int:
    """Where the longest end of `text` that begins `secret` starts."""
    start = text.find(secret[0], -len(secret))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[0], start + 1)
    return len(text) if start < 0 else start

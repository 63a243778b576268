"""Where a server is, and how to speak of it without its secrets."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote, urlsplit

from tramai.core.errors import ConfigurationError
from tramai.core.masking import masked

_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII), re.compile(r"(?:[!-~](?:[ -~]*[!-~])?)?")
_VARIABLE = re.compile(r"[^=\0]+"), re.compile(r"[^\0]*")
_SCRIPT = re.compile(r"[\w@./\\][\w@./\\ -]*")
_SHORTEST_SECRET = 6  # a value such as "1" or "true" is a setting


class Target:
    """Exactly one of `command` and `url` is set."""

    def __init__(
        self,
        name: str,
        command: Sequence[str] | None,
        url: str | None,
        env: Mapping[str, str] | None,
        headers: Mapping[str, str] | None,
    ) -> None:
        if (command is None) == (url is None):
            raise ConfigurationError("McpTools needs either command=[...] or url=, and not both.")
        if (env and url is not None) or (headers and command is not None):
            raise ConfigurationError("In McpTools, env= goes with command=, and headers= with url=.")
        self.env, self.headers = _pairs("env", env, *_VARIABLE), _pairs("headers", headers, *_HEADER)
        self.command, self.url = [] if command is None else _words(command), url
        secrets = [*self.env.values(), *self.headers.values()]
        secrets += [value.rpartition(" ")[2] for value in self.headers.values()]  # "Bearer ..."
        if url is None:
            self.place = _program(self.command)
        else:
            self.place, in_url = _address(url)
            secrets += in_url
        self._secrets = [value for value in secrets if len(value) >= _SHORTEST_SECRET]
        self.label = f"The MCP server {name!r} ({self.place})"

    def hide(self, text: str) -> str:
        """For text that a server or a library wrote."""
        return masked(text, self._secrets)


def _pairs(
    option: str, given: Mapping[str, str] | None, keys: re.Pattern[str], values: re.Pattern[str]
) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise ConfigurationError(f"{option} must be a dictionary, not {type(given).__name__}.")
    for key, value in (given or {}).items():
        if not isinstance(key, str) or not keys.fullmatch(key):
            raise ConfigurationError(f"A key of {option} is not a valid name. Give names and values apart.")
        if not isinstance(value, str) or not values.fullmatch(value):
            raise ConfigurationError(
                f"{option}[{key!r}] cannot be sent. It must be a string; look for None or a stray line break."
            )
    return dict(given or {})


def _words(command: Sequence[str]) -> list[str]:
    if not isinstance(command, list | tuple) or not command or not all(isinstance(w, str) for w in command):
        raise ConfigurationError('command must be a list of strings, such as ["python", "server.py"].')
    return list(command)


def _program(command: list[str]) -> str:
    """The program and its script or package. Any other argument may be a secret."""
    end = 2 if command[1:2] in (["-m"], ["-y"]) else 1
    if command[end:] and _SCRIPT.fullmatch(command[end]):
        end += 1
    return " ".join(command[:end]) + (" ..." if command[end:] else "")


def _address(url: str) -> tuple[str, list[str]]:
    """The address to show, and the parts that are left out of it."""
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ConfigurationError('url must be an HTTP address, such as "http://localhost:8000/mcp".')
    hidden = [parts.password or parts.username or "", *(p.split("=", 1)[-1] for p in parts.query.split("&"))]
    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return shown, [*hidden, *map(unquote, hidden)]

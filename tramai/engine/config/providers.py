"""The `[providers]` of a settings file. No message quotes a value, since any of them may be a pasted key."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

from tramai.core.checks import number_problem, suggest
from tramai.core.errors import ConfigurationError
from tramai.core.masking import masked
from tramai.core.protocols.provider import Provider
from tramai.providers.secrets import CREDENTIAL_HEADERS
from tramai.providers.vendors import PREFIXES, maker

_NO_KEYS = 'A key does not belong in this file. Put it in a variable, and write api_key_env = "ITS_NAME".'


def _is_count(value: object) -> bool:
    return number_problem("", value, whole=True) is None


_COUNT_OR_FALSE = "a whole number above 0, or false", lambda value: value is False or _is_count(value)
_TEXT = "text in quotes, or false", lambda value: value is False or isinstance(value, str)
_WANTED: Mapping[str, tuple[str, Callable[[Any], bool]]] = {
    "base_url": _TEXT,
    "region": _TEXT,
    "api": ('"responses" or "chat"', lambda value: value is False or value in ("responses", "chat")),
    "headers": ("a table of names and values", lambda value: value is False or isinstance(value, dict)),
    "max_concurrency": ("a whole number above 0", _is_count),
    "context_size": ("a whole number from 256 to 16777216", lambda n: _is_count(n) and 256 <= n <= 2**24),
    "requests_per_minute": _COUNT_OR_FALSE,
    "tokens_per_minute": _COUNT_OR_FALSE,
}


def read_provider(name: str, table: Mapping[str, Any], note: Callable[[str, str], None]) -> Provider | None:
    """The provider, or `None` once each mistake has been given to `note`, with its key in the table."""
    kind = table.get("kind", name)
    if not isinstance(kind, str) or kind not in PREFIXES:
        unknown = (
            "It is no known kind." if "kind" in table else "It is missing, and the table's name is no kind."
        )
        note("kind", f"{unknown} {suggest(str(kind).lower(), PREFIXES)}")
        kind = None
    known = {"kind", *inspect.signature(maker(kind or "openai")).parameters} - {"client"}
    if "api_key" in known:
        known.add("api_key_env")
    problems = {key: problem for key in table if (problem := _problem(key, table, known))}
    for key, problem in problems.items():
        note(key, problem)
    if kind is None:
        return None
    given = {key: value for key, value in table.items() if key not in (*problems, "kind")}
    keywords = {key: None if value is False and key != "api_key" else value for key, value in given.items()}
    if variable := keywords.pop("api_key_env", None):
        keywords["api_key"] = os.environ[variable]
    try:
        provider = maker(kind)(**keywords)
    except ConfigurationError as error:
        if "base_url" not in problems:  # or its absence would be a second mistake
            problem = masked(str(error), (each for each in given.values() if isinstance(each, str)))
            note(next((key for key in given if problem.startswith(key)), ""), problem)
        return None
    return None if problems else provider


def _problem(key: str, table: Mapping[str, Any], known: set[str]) -> str | None:
    value = table[key]
    if key == "api_key" and value is not False:
        return _NO_KEYS
    if key not in known:
        return f"There is no such setting. {suggest(key, known)}"
    if key == "api_key_env" and value is not False:
        if table.get("api_key") is False:
            return "It cannot stand beside api_key = false. Keep one."
        if not isinstance(value, str) or not os.environ.get(value):
            return "The variable that it names is not set. It takes the name of a variable, and not the key."
    if key in _WANTED and not _WANTED[key][1](value):
        return f"It must be {_WANTED[key][0]}."
    if key == "headers" and value and any(name.lower() in CREDENTIAL_HEADERS for name in value):
        return _NO_KEYS
    return None

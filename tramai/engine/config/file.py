"""Reads a TOML file as the arguments of an engine."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, fields
from typing import Any

from tramai.core.checks import a_type, mistakes, suggest
from tramai.core.errors import ConfigurationError
from tramai.core.pool import Models, Pool
from tramai.engine.config.overrides import is_operation_name
from tramai.engine.config.providers import read_provider
from tramai.engine.routes.names import Names
from tramai.engine.routes.registry import ProviderRegistry
from tramai.providers.vendors import PREFIXES
from tramai.resilience.breaker import CircuitBreaker
from tramai.resilience.budget import TokenBudget
from tramai.resilience.prices import Price
from tramai.resilience.retry import RetryPolicy
from tramai.service.settings import SETTING_CHECKS, is_models

_LARGEST = 1 << 20  # characters
_POLICIES = {"retry": RetryPolicy, "circuit_breaker": CircuitBreaker, "token_budget": TokenBudget}
_TABLES = ("providers", "models", "defaults", "operations", "prices", *_POLICIES)
_MODELS = 'It must be "provider:model", an alias, { pool = { "provider:model" = 1 } }, or a list of them.'

_Place = tuple[str, ...]


def read_config(path: str | os.PathLike[str]) -> tuple[ProviderRegistry, dict[str, Any]]:
    """The engine's first argument and its keywords. One `ConfigurationError` lists every mistake."""
    if not isinstance(path, str | os.PathLike):
        raise ConfigurationError(f"from_config takes the path of a TOML file, not {a_type(type(path))}.")
    subject = f"The settings file {os.fspath(path)}"
    return _Reader(_parse(path, subject)).read(subject)


def _parse(path: str | os.PathLike[str], subject: str) -> dict[str, Any]:
    text = ""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_LARGEST + 1)
        if len(text) <= _LARGEST:
            return tomllib.loads(text)
        problem = "is larger than the limit of 1 MiB. Check that it is the right file."
    except OSError as error:
        problem = f"cannot be read: {error.strerror}. Check the path."
    except UnicodeDecodeError:
        problem = "is not UTF-8 text. Save it as UTF-8."
    except RecursionError:
        problem = "is nested too deeply to be read."
    except ValueError as error:
        problem = f"is not valid TOML: {error}."
        if re.search(r"[\u00a0\u2018\u2019\u201c\u201d]", text):
            problem += " It has a no-break space or a curly quote, as pasted text does. Type those again."
    raise ConfigurationError(f"{subject} {problem}")  # with no context, which would hold the file's text


class _Reader:
    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self._problems: list[str] = []
        self._named: list[tuple[_Place, Models, str | None]] = []  # checked once all aliases are known

    def read(self, subject: str) -> tuple[ProviderRegistry, dict[str, Any]]:
        document = self._document
        for name in document:
            if name in SETTING_CHECKS:
                self._note((name,), "A setting belongs under [defaults].")
            elif name not in _TABLES:
                self._note((name,), f"There is no such table. {suggest(name, _TABLES)}")
        providers = {name: self._provider(name, table) for name, table in self._tables("providers")}
        aliases = {name: self._models(("models", name), each) for name, each in self._table("models").items()}
        keywords = {name: self._policy(name) for name in _POLICIES if name in document}
        keywords["defaults"] = self._settings(("defaults",), self._table("defaults"))
        keywords["operations"] = dict(self._operations())
        keywords["prices"] = {
            name: self._instance(("prices", name), Price, table) for name, table in self._tables("prices")
        }
        self._check_names(tuple(self._table("providers")) if "providers" in document else PREFIXES, aliases)
        if self._problems:
            raise mistakes(subject, list(dict.fromkeys(self._problems)))
        return ProviderRegistry(providers if "providers" in document else None, aliases), keywords

    def _note(self, place: _Place, problem: str) -> None:
        keys = (key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key) for key in place if key)
        self._problems.append(f"{'.'.join(keys)}: {problem}")

    def _table(self, name: str) -> dict[str, Any]:
        if isinstance(table := self._document.get(name, {}), dict):
            return table
        self._note((name,), f"It must be a table, which starts with the line [{name}].")
        return {}

    def _tables(self, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
        for key, table in self._table(name).items():
            if isinstance(table, dict):
                yield key, table
            else:
                self._note((name, key), f"It must be a table, since [{name}] holds one for each name.")

    def _provider(self, name: str, table: Mapping[str, Any]) -> Any:
        if not name or ":" in name:
            self._note(("providers", name), "A provider's name must not be empty, or have a colon.")
        return read_provider(name, table, lambda key, problem: self._note(("providers", name, key), problem))

    def _operations(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, table in self._tables("operations"):
            if is_operation_name(name):
                yield name, self._settings(("operations", name), table)
            else:
                self._note(
                    ("operations", name), 'Write it as [operations."Service.method"], with the quotes.'
                )

    def _settings(self, place: _Place, table: Mapping[str, Any]) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for name, value in table.items():
            if (check := SETTING_CHECKS.get(name)) is None:
                self._note((*place, name), f"There is no such setting. {suggest(name, SETTING_CHECKS)}")
            elif value is False and check(name, False) and not check(name, None):
                settings[name] = None
            elif name in ("model", "escalate_to"):
                provider = table.get("provider") if name == "model" else None
                settings[name] = self._models(
                    (*place, name), value, provider if isinstance(provider, str) else None
                )
            elif problem := check(name, value):
                self._note((*place, name), _for_toml(problem))
            else:
                settings[name] = value
        return settings

    def _models(self, place: _Place, value: object, provider: str | None = None) -> Any:
        try:
            models: Any = [_pool(each) for each in value] if isinstance(value, list) else _pool(value)
            if not is_models(models):
                raise ConfigurationError(_MODELS)
        except ConfigurationError as error:
            self._note(place, re.sub(r"^The Pool has .*:|\n  -", "", str(error)).strip())
            return []  # as an alias it is then known, and leads to no further mistake
        self._named.append((place, models, provider))
        return models

    def _check_names(self, providers: tuple[str, ...], aliases: Mapping[str, Models]) -> None:
        """A mistake in an alias is reported there, and not again wherever the alias is used."""
        names, in_aliases = Names(providers, aliases), set[str]()
        for place, models, provider in self._named:
            for problem in names.problems(models, provider):
                if problem not in in_aliases or place[0] == "models":
                    self._note(place, problem)
                if place[0] == "models":
                    in_aliases.add(problem)

    def _policy(self, name: str) -> Any:
        if self._document[name] is False and name != "retry":
            return None
        return self._instance((name,), _POLICIES[name], self._table(name))

    def _instance(self, place: _Place, kind: Any, table: Mapping[str, Any]) -> Any:
        """A class raises at its first wrong keyword, so each is tried by itself."""
        known, before = {field.name: field.default for field in fields(kind)}, len(self._problems)
        required = {name: 0 for name, default in known.items() if default is MISSING}
        for name in (name for name in required if name not in table):
            self._note((*place, name), "It is missing.")
        keywords = {}
        for name, value in table.items():
            if name not in known:
                self._note((*place, name), f"There is no such setting. {suggest(name, known)}")
            elif isinstance(known[name], bool) and not isinstance(value, bool):
                self._note((*place, name), "It must be true or false.")
            else:
                keywords[name] = None if value is False and known[name] is None else value
                if problem := _refusal(kind, {**required, name: keywords[name]}):
                    self._note((*place, name), problem)
        return kind(**keywords) if len(self._problems) == before else None


def _pool(value: object) -> object:
    return Pool(value["pool"]) if isinstance(value, dict) and list(value) == ["pool"] else value


def _refusal(kind: Callable[..., object], keywords: Mapping[str, Any]) -> str | None:
    try:
        kind(**keywords)
    except ConfigurationError as error:
        return _for_toml(str(error))
    return None


def _for_toml(problem: str) -> str:
    return problem.replace("or None", "or false").replace("True or False", "true or false")

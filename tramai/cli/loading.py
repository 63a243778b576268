"""Finds what a command line names: flows, engines, stage functions and values."""

import importlib
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from pydantic_core import from_json

from tramai.core.checks import a_type, described, suggest
from tramai.core.errors import ConfigurationError, TramaiError
from tramai.engine.engine import TramaiEngine
from tramai.flow import Flow
from tramai.flow.spec.files import YAML_SUFFIXES
from tramai.flow.values import Codec


@dataclass(frozen=True)
class Named:
    flow: Flow[Any, Any] | None
    stages: Mapping[str, Any]
    engine: TramaiEngine | None
    text: str | None  # of an input or an answer
    flows: Sequence[Flow[Any, Any]]  # those that `tramai work` names
    options: Any


def load(arguments: Namespace) -> Named:
    """Done before the loop starts: a module may run a loop of its own, and Ctrl-C must end a read."""
    flow, stages, engine = (getattr(arguments, name, None) for name in ("flow", "stages", "engine"))
    if engine is not None and arguments.model is not None:
        raise ConfigurationError("Give --model or --engine, not both: an engine has its own model.")
    functions = {} if stages is None else imported(stages, Mapping)
    references = getattr(arguments, "flows", [] if flow is None else [flow])
    if stages is not None and references and not any(map(is_file, references)):
        raise ConfigurationError("--stages is for flows in JSON or YAML. Leave it out.")
    flows = [_flow(each, functions) for each in references]
    options = getattr(arguments, "options", None)
    options = None if options is None else imported(options, cast(type, Callable))
    engine = given_engine(arguments, arguments.model) if "config" in arguments else None
    text = _given_text(arguments) if "value" in arguments else None
    return Named(None if flow is None else flows[0], functions, engine, text, flows, options)


def given_engine(arguments: Namespace, model: str | None) -> TramaiEngine | None:
    """That of `--engine`, or that of `--config` with `model` in place of the file's default."""
    if arguments.config is None:
        return None if arguments.engine is None else imported(arguments.engine, TramaiEngine)
    if arguments.engine is not None:
        raise ConfigurationError("Give --config or --engine, not both: each is a whole engine.")
    return TramaiEngine.from_config(arguments.config, model=model)


def _flow(reference: str, stages: Mapping[str, Any]) -> Flow[Any, Any]:
    if reference.lower().endswith(YAML_SUFFIXES):
        return Flow.from_file(reference, stages=stages)
    if is_file(reference):
        return Flow.from_spec(_read(reference, "Name a JSON file, or a Flow as MODULE:NAME."), stages=stages)
    return cast(Flow[Any, Any], imported(reference, Flow))


def is_file(flow: str) -> bool:
    return flow.lower().endswith((".json", *YAML_SUFFIXES)) or (":" not in flow and not flow.endswith(".py"))


def parse_value(text: str, codec: Codec, what: str, *, is_text: bool) -> Any:
    """The type that is wanted decides between text and JSON, never the look of the value."""
    data = text
    if not is_text and codec.schema.get("type") != "string":
        try:
            data = from_json(text.encode(), allow_inf_nan=False)
        except ValueError as error:
            raise ConfigurationError(
                f"The {what} is not JSON: {error}. Correct it, or add --text if it is plain text."
            ) from None
    try:
        return codec.load(data)
    except ValueError as error:
        raise ConfigurationError(f"The {what} is not valid. {error}") from None


def _given_text(arguments: Namespace) -> str:
    if (arguments.value is None) == (arguments.file is None):
        what = "input" if arguments.command == "run" else "answer"
        raise ConfigurationError(f"Give the {what} once: as an argument, as --file PATH, or as - for stdin.")
    if arguments.value not in (None, "-"):
        return str(arguments.value)
    return _read(arguments.value or arguments.file, "Check the path.").removesuffix("\n")


def _read(path: str, fix: str) -> str:
    name = "standard input" if path == "-" else repr(path)
    try:
        with open(0 if path == "-" else path, encoding="utf-8-sig", closefd=path != "-") as file:
            return file.read()
    except OSError as error:
        raise ConfigurationError(f"Cannot read {name}: {error.strerror}. {fix}") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"Cannot read {name}: it is not UTF-8 text. Save it as UTF-8.") from None


def imported(reference: str, kind: type) -> Any:
    module_name, _, name = reference.partition(":")
    if module_name.endswith(".py") or not all(map(str.isidentifier, [*module_name.split("."), name])):
        raise ConfigurationError(
            f"{reference!r} is not MODULE:NAME. For the name flow in jobs/review.py, write jobs.review:flow."
        )
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise ConfigurationError(f"Cannot import {module_name}: {_cause(error)}") from None
    if not hasattr(module, name):
        others = [each for each, value in vars(module).items() if isinstance(value, kind) and each[0] != "_"]
        raise ConfigurationError(f"The module {module_name} has no {name!r}. {suggest(name, others)}")
    if not isinstance(found := getattr(module, name), kind):
        raise ConfigurationError(f"{reference} must be {a_type(kind)}, not {described(found)}.")
    return found


def _cause(error: BaseException) -> str:
    """What went wrong, and on which of the user's lines."""
    cause = str(error) if isinstance(error, TramaiError) else f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    if own := [frame for frame in frames if frame.name == "<module>"]:
        return f"{cause} ({Path(own[-1].filename).name}, line {own[-1].lineno})"
    if isinstance(error, ModuleNotFoundError):
        return f"{error}. It must be in the current folder, or installed for {sys.executable}."
    return cause

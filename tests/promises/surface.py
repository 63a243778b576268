"""Reads the public surface as facts: each a name, and what is promised of it."""

import argparse
import ast
import dataclasses
import enum
import inspect
import re
import sys
import textwrap
from collections.abc import Coroutine
from importlib import import_module
from inspect import Parameter
from typing import get_args, get_origin, get_overloads
from unittest import mock

from typing_extensions import get_protocol_members, is_protocol

from tests.support.programs import ROOT

MODULES = """
    tramai tramai.providers tramai.tools tramai.testing tramai.otel tramai.redis tramai.flow
    tramai.flow.temporal tramai.planner tramai_structured tramai_memory tramai_memory.testing
    tramai.ag_ui tramai.quality
""".split()  # noqa: SIM905

# Not exported, but users are handed them or implement them. They may move: only their members are promised.
UNEXPORTED = """
    Advice Batch BlockingStream ChatMemory FieldScore LoggedCall Node Observer Outcome OutputSchema Preview
    Provider Remaining ResponseCache RunSummary SchemaMode SessionStore Stage Strategy StructuredOutput
    ToolRegistry ToolSpec
""".split()  # noqa: SIM905

_MADE_BY_TRAMAI = {"Stream"}  # exported for annotations
_SPECIAL = {
    f"__{name}__"
    for name in "call contains len getitem iter next aiter anext enter exit aenter aexit await add".split()  # noqa: SIM905
}


def read_surface():
    facts = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            facts |= describe(f"{module.__name__}.{name}", getattr(module, name))
    loaded = [vars(module) for name, module in list(sys.modules.items()) if name.startswith("tramai")]
    for name in UNEXPORTED:
        kinds = [m[name] for m in loaded if getattr(m.get(name), "__module__", None) == m["__name__"]]
        assert len(kinds) < 2, f"Two classes are named {name}. Rename the one that users never see."
        for kind in kinds:
            facts |= describe(f"unexported.{name}", kind, constructor=name == "SchemaMode")  # users make it
    return facts | _the_command() | _the_events()


def engine_events():
    """The names that observers get, without their `tramai.`, wherever the source emits them."""
    files = [file for file in (ROOT / "tramai").rglob("*.py") if "flow" not in file.relative_to(ROOT).parts]
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    return set(re.findall(r'(?:\.event|\btell)\(\s*"(\w+\.[\w.]+)"', source))


def _the_events():
    from tramai.flow import events

    kinds = re.findall(r"^([a-z]+\.[a-z]+|emitted|message) ", events.__doc__, re.MULTILINE)
    of_calls = {f"event tramai.{name}": "of a call" for name in engine_events()}
    return of_calls | {f"event {kind}": "of a run" for kind in kinds}


def describe(name, value, *, constructor=True):
    if not inspect.isclass(value):
        return {name: _signature(value) if inspect.isroutine(inspect.unwrap(value)) else "value"}
    if issubclass(value, enum.Enum):
        return {name: "enum"} | {f"{name}.{key}": repr(each.value) for key, each in value.__members__.items()}
    facts = {name: "class"} | {f"{name}.{member}": fact for member, fact in _members(value).items()}
    if is_protocol(value):  # users implement it, so any addition breaks them
        facts = {key: f"hook {fact}" for key, fact in facts.items()}
        return facts | {name: f"protocol of {', '.join(sorted(get_protocol_members(value)))}"}
    if constructor and value.__name__ not in _MADE_BY_TRAMAI:
        facts |= _constructor(name, value)
    if issubclass(value, BaseException):
        facts |= {f"{name} < {base.__name__}": "base" for base in value.__mro__[1:-2]}
    return facts


def _constructor(name, kind):
    if hasattr(kind, "model_fields"):
        return {f"{name}()": _signature(kind)}
    if inspect.isfunction(kind.__init__):
        return {f"{name}()": _signature(kind.__init__, bound=True)}
    return {f"{name}()": "def(*args)" if issubclass(kind, BaseException) else "def()"}


def _members(kind):
    frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    field = "read-only" if frozen or getattr(kind, "model_config", {}).get("frozen") else "attribute"
    package, members = kind.__module__.partition(".")[0], {}
    for base in reversed(kind.__mro__):
        if not base.__module__.startswith(("tramai", package)):
            members |= {name: _signature(vars(base)[name], bound=True) for name in _inherited(base)}
            continue
        members |= dict.fromkeys([*inspect.get_annotations(base), *_assigned_in_init(base)], field)
        for name, value in vars(base).items():
            if isinstance(value, property):
                members[name] = "attribute" if value.fset else "read-only"
            elif isinstance(value, classmethod | staticmethod):
                members[name] = _is_public(name) and f"static {_signature(getattr(kind, name))}"
            elif inspect.isfunction(value):
                members[name] = _is_public(name) and _signature(value, bound=True)
            else:
                members[name] = field
    return {name: fact for name, fact in members.items() if _is_public(name)}


def _inherited(base):
    """What the iterator classes of the standard library add."""
    return vars(base).keys() & {"__iter__", "__aiter__"} if base.__module__ == "collections.abc" else ()


def _is_public(name):
    return name in _SPECIAL or not (name.startswith(("_", "test_")) or name == "model_config")


def _assigned_in_init(kind):
    init = vars(kind).get("__init__")
    if not inspect.isfunction(init) or dataclasses.is_dataclass(kind) or is_protocol(kind):
        return []
    return [
        node.attr
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(init))))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    ]


class _Shown(str):
    __repr__ = str.__str__


def _signature(function, *, bound=False):
    signature, parameters = inspect.signature(function), []
    for each in list(signature.parameters.values())[bound:]:
        if each.kind is each.VAR_KEYWORD and (keywords := _unpacked(function)):
            parameters += [keyword for keyword in keywords if keyword.name not in signature.parameters]
        else:
            default = each.empty if each.default is each.empty else _Shown(_default(each.default))
            parameters.append(Parameter(each.name, each.kind, default=default))
    awaited = inspect.iscoroutinefunction(function) or get_origin(signature.return_annotation) is Coroutine
    return f"{'async ' if awaited else ''}def{inspect.Signature(parameters)}"


def _unpacked(function):
    """The keywords of each `Unpack[TypedDict]`, in the function or its overloads."""
    required = {}
    for form in (*get_overloads(function), function):
        for annotation in inspect.get_annotations(form).values():
            if getattr(get_origin(annotation), "_name", None) == "Unpack":
                (keywords,) = get_args(annotation)
                keywords = get_origin(keywords) or keywords
                required |= {name: name in keywords.__required_keys__ for name in keywords.__annotations__}
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=Parameter.empty if needed else _Shown("..."))
        for name, needed in sorted(required.items())
    ]


def _default(value):
    """As a Python expression that is the same on every version and in every process."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if inspect.isclass(value) or inspect.isroutine(value):
        return value.__name__ if value.__name__.isidentifier() else "..."
    if dataclasses.is_dataclass(value):  # only what differs, so that its class can gain a field
        given = [each.name for each in dataclasses.fields(value) if getattr(value, each.name) != each.default]
        return f"{type(value).__name__}({', '.join(f'{n}={_default(getattr(value, n))}' for n in given)})"
    return repr(value) if isinstance(value, str | bytes | int | float | tuple | None) else "..."


def _the_command():
    from tramai.cli.arguments import parse
    from tramai.cli.report import Exit

    with mock.patch.object(argparse.ArgumentParser, "parse_args", lambda parser, _: parser):
        facts = describe_command("$ tramai", parse([]))
    return facts | {f"$ tramai exits {code.name.lower()}": str(code.value) for code in Exit}


def describe_command(name, parser):
    facts, arguments, required = {}, [], []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, command in action.choices.items():
                facts |= describe_command(f"{name} {word}", command)
        elif not action.option_strings:
            arguments.append(action.dest if action.required else f"{action.dest}={action.default!r}")
        elif action.required:
            required.append(action.dest)
        for flag in set(action.option_strings) - {"-h", "--help"}:
            facts[f"{name} {flag}"] = "flag" if action.nargs == 0 else f"option, default {action.default!r}"
            facts |= {f"{name} {flag} {choice}": "choice" for choice in action.choices or ()}
    words = [*arguments, *(["/"] if arguments else []), *(["*"] if required else []), *required]
    return facts | {name: f"def({', '.join(words)})"}

"""A tool from a Python function."""

import contextlib
import functools
import inspect
from collections import abc
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, NotRequired, get_args, get_origin

from pydantic import Field, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from tramai.concurrency.threads import call_plugin
from tramai.core.errors import ConfigurationError
from tramai.core.hints import local_names, type_hints
from tramai.core.marks import holds_private, is_history, is_private
from tramai.core.protocols.memory import is_conversation_id
from tramai.tools.approval import NeedsApproval, approval_question
from tramai.tools.arguments import SchemaArguments
from tramai.tools.definition import Tool, ToolContext, Traits, traits_of
from tramai.tools.docstrings import read_docstring
from tramai_structured.reader import Reader

_Parameter = inspect.Parameter


def function_tool(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    schema: Mapping[str, Any] | None = None,
    names: Mapping[str, Any] | None = None,
    needs_approval: NeedsApproval = False,
) -> Tool:
    """Without `schema`, it comes from the signature. `names` resolves types defined inside a function."""
    if not callable(function) or isinstance(function, type):
        raise ConfigurationError(f"{function!r} is not a tool. Pass a function, or a tool's name.")
    (inner, bound), traits = _unwrapped(function), traits_of(function)
    traits = replace(traits, needs_approval=needs_approval or traits.needs_approval)
    name = name or traits.name or getattr(inner, "__name__", type(inner).__name__)
    try:
        if not isinstance(name, str) or name == "<lambda>":
            raise ConfigurationError("It needs a name. Use `def`, or pass name=.")
        names = {**(names or {}), **local_names(inner), **traits.local_names}
        parameters = [each for each in _parameters(function, inner, names) if each.name not in bound]
        contexts = [each.name for each in parameters if _is_context(each.annotation)]
        private = tuple(each.name for each in parameters if is_private(each.annotation))
        shown = [each for each in parameters if each.name not in (*contexts, *private)]
        if nested := [each.name for each in shown if holds_private(each.annotation)]:
            raise ConfigurationError(
                f"{nested[0]!r} has a Private inside its type, where the model would set it. "
                "Make that a parameter of its own."
            )
        _check_kind(inner, traits)
        summary, described = read_docstring(inner.__doc__, [each.name for each in shown])
        reader: Reader | SchemaArguments
        if schema is None:
            reader = Reader(_arguments_type(shown, described), names or None, arguments="typed")
        else:
            reader = SchemaArguments(schema, _keywords(function))
        properties = schema.get("properties", {}) if schema else {}
        if seen := [each for each in private if each in properties]:
            raise ConfigurationError(f"Its schema shows the Private parameter {seen[0]!r}. Take it out.")
        defaults = {
            **{
                key: each["default"]
                for key, each in properties.items()
                if isinstance(each, Mapping) and "default" in each
            },
            **{each.name: each.default for each in parameters if each.default is not each.empty},
        }
        offered = {*bound, *properties, *(each.name for each in parameters)}
        asks = None if isinstance(traits.needs_approval, bool) else traits.needs_approval
        question = None if asks is None else approval_question(asks, offered)
    except (ConfigurationError, TypeError) as error:
        raise ConfigurationError(f"The tool {name!r} cannot be used. {error}") from None

    def given(arguments: Mapping[str, Any], context: ToolContext) -> dict[str, Any]:
        # What the program bound, the model cannot replace, whatever a given schema lets through.
        return {key: value for key, value in arguments.items() if key not in bound} | dict.fromkeys(
            contexts, context
        )

    def ready(arguments: Mapping[str, Any], context: ToolContext) -> Callable[[], Any]:
        values = given(arguments, context)
        return functools.partial(function, *_pop_positional(parameters, values), **values)

    def ready_question(arguments: Mapping[str, Any], context: ToolContext) -> Callable[[], Any]:
        assert question is not None
        return question({**defaults, **bound, **given(arguments, context)})

    return Tool(
        name=name,
        description=summary if description is None else description,
        parameters=schema or {key: value for key, value in reader.schema.items() if key != "title"},
        traits=traits,
        read=reader.parse,
        run=lambda arguments, context: call_plugin(ready(arguments, context)),
        read_data=reader.data,
        private=private,
        bound=ready,
        approval_question=question and ready_question,
    )


def _keywords(function: Callable[..., Any]) -> set[str] | None:
    """The names that `function` takes, or None if it takes any."""
    parameters = inspect.signature(function).parameters
    return None if any(each.kind is each.VAR_KEYWORD for each in parameters.values()) else set(parameters)


def _pop_positional(parameters: list[_Parameter], values: dict[str, Any]) -> list[Any]:
    """Take from `values` those that cannot go by name: before a `/`, and with `*args` all before those."""
    rest = next((values.pop(each.name, ()) for each in parameters if each.kind is each.VAR_POSITIONAL), ())
    last = _Parameter.POSITIONAL_OR_KEYWORD if rest else _Parameter.POSITIONAL_ONLY
    return [*(values.pop(each.name, each.default) for each in parameters if each.kind <= last), *rest]


def _unwrapped(function: Any) -> tuple[Any, dict[str, Any]]:
    """What is under any `functools.partial`, and the arguments that those bind, by name."""
    keywords: dict[str, Any] = {}
    positional: tuple[Any, ...] = ()
    while isinstance(function, functools.partial):
        keywords, positional = function.keywords | keywords, function.args + positional
        function = function.func
    if positional:
        with contextlib.suppress(TypeError, ValueError):  # reading its parameters then says what is wrong
            keywords |= inspect.signature(function).bind_partial(*positional).arguments
    return function, keywords


def _check_kind(inner: Any, traits: Traits) -> None:
    if waiting := getattr(inner, "_tramai_pausing_tools", None):
        raise ConfigurationError(
            f"It is a method whose tool {waiting[0]!r} needs approval, and a call inside a tool cannot "
            "pause. Call it yourself after this call has ended, with the same conversation."
        )
    if traits.thread and inspect.iscoroutinefunction(inner):
        raise ConfigurationError('thread="caller" is for a plain function. Remove it, or `async`.')


def _parameters(function: Callable[..., Any], inner: Any, names: Mapping[str, Any]) -> list[_Parameter]:
    if not hasattr(inner, "__code__"):  # such as functools.cache or staticmethod
        inner = inspect.unwrap(inner)
    annotated = inner if hasattr(inner, "__code__") or inspect.isbuiltin(inner) else inner.__call__
    hints = type_hints(annotated, names)
    returned = get_origin(hints.get("return"))
    if (
        inspect.isgeneratorfunction(annotated)
        or inspect.isasyncgenfunction(annotated)
        or (isinstance(returned, type) and issubclass(returned, abc.AsyncIterator | abc.Iterator))
    ):
        raise ConfigurationError("It yields a stream. Have it return its whole result.")
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        raise ConfigurationError("It has no signature. Wrap it in a typed function.") from None
    typed = [each.replace(annotation=hints.get(each.name, each.empty)) for each in parameters]
    # A decorator's `*args, **kwargs` say nothing of what the function under it takes.
    passes_on = any(each.kind is each.VAR_KEYWORD for each in typed)
    return [
        each
        for each in typed
        if each.kind is not each.VAR_KEYWORD
        and not (
            each.kind is each.VAR_POSITIONAL and passes_on and each.annotation in (each.empty, Any, object)
        )
    ]


def _is_context(annotation: Any) -> bool:
    return annotation is ToolContext or ToolContext in get_args(annotation)


def _annotated_text(hint: Any) -> str | None:
    """The text of `Annotated[str, "text"]`, also in a union with `None`, unless a `Field` describes it."""
    members = get_args(hint) if type(None) in get_args(hint) else ()
    marks = [mark for each in (hint, *members) for mark in getattr(each, "__metadata__", ())]
    if any(isinstance(mark, FieldInfo) and mark.description for mark in marks):
        return None
    return next((mark for mark in reversed(marks) if isinstance(mark, str)), None)


def _arguments_type(parameters: list[_Parameter], described: Mapping[str, str]) -> Any:
    fields = {}
    for each in parameters:
        hint: Any = each.annotation
        if each.kind is each.VAR_POSITIONAL:
            hint = list[Any if hint is each.empty else hint]  # type: ignore[misc]
        if hint is each.empty:
            fix = "Pass the method of an instance." if each.name == "self" else "Annotate it."
            raise ConfigurationError(f"Its parameter {each.name!r} has no type. {fix}")
        if is_conversation_id(hint):
            raise ConfigurationError(
                f"The model must not choose the ConversationId {each.name!r}. "
                "Bind it with functools.partial, or read it from a ToolContext."
            )
        if is_history(hint):
            raise ConfigurationError(
                f"The model must not write the History {each.name!r}. Bind it with functools.partial."
            )
        if description := described.get(each.name) or _annotated_text(each.annotation):
            hint = Annotated[hint, Field(description=description)]
        if each.kind is each.VAR_POSITIONAL:
            hint = NotRequired[hint]
        elif isinstance(each.default, FieldInfo):
            hint = Annotated[hint, each.default]
            hint = hint if each.default.is_required() else NotRequired[hint]
        elif each.default is not each.empty:  # left out, so that the function's own default applies
            shown = isinstance(each.default, str | int | float)
            hint = NotRequired[
                Annotated[hint, Field(json_schema_extra={"default": each.default})] if shown else hint
            ]
        fields[each.name] = hint
    arguments: Any = TypedDict("arguments", fields)  # type: ignore[misc]
    return with_config(extra="forbid")(arguments)

"""What a stage's function takes and gives."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from tramai.core.checks import number_problem
from tramai.core.errors import ConfigurationError
from tramai.core.hints import type_hints
from tramai.engine.engine import TramaiEngine
from tramai.flow.context import StageContext
from tramai.flow.define.graph import Work
from tramai.flow.define.nodes import Skill, Stage, StageSettings, annotated
from tramai.service.decorators import service_note


def read_stage(
    stage: Stage[..., Any, Any], defaults: StageSettings, problems: list[str]
) -> tuple[Any, Any, Work]:
    """Its input type, its output type, and how to call it."""
    function, own = stage._function, stage._settings
    hints = type_hints(annotated(function), stage._names)
    try:
        others = iter(inspect.signature(function).parameters.values())
    except ValueError:
        raise ConfigurationError("Its parameters cannot be read. Call it from a function.") from None
    first = next(others, None)
    if (
        first is None
        or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD)
        or _is_filled(hints.get(first.name))
    ):
        raise ConfigurationError("Its first parameter must be its input. Add one, even if it goes unused.")
    fills = {}
    for each in others:
        hint = _without_none(hints.get(each.name))
        if _is_filled(hint) and each.kind is not each.POSITIONAL_ONLY:
            fills[each.name] = None if hint is StageContext else hint
        elif each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            problems.append(
                f"Nothing fills its parameter {each.name!r}. Annotate it as a service or StageContext."
            )
    problems += setting_problems(own)
    settings = replace(
        own,
        retries=(defaults.retries if own.rerun else 0) if own.retries is None else own.retries,
        timeout=own.timeout or defaults.timeout,
        validate=own.validate or defaults.validate,
    )
    return (
        hints.get(first.name, Any),
        hints.get("return", Any),
        Work(function=function, fills=fills, settings=settings),
    )


def _without_none(hint: Any) -> Any:
    """`X` for `X | None`, which lets a test leave the parameter out."""
    options = [each for each in get_args(hint) if each is not NoneType]
    return options[0] if get_origin(hint) in (Union, UnionType) and len(options) == 1 else hint


def _is_filled(hint: object) -> bool:
    return hint is StageContext or hint is TramaiEngine or service_note(hint) is not None


def setting_problems(settings: StageSettings) -> list[str]:
    problems = [
        number_problem("retries", settings.retries, whole=True, zero=True, optional=True),
        number_problem("timeout", settings.timeout, optional=True),
    ]
    if settings.retries and not settings.rerun:
        problems.append(
            "rerun=False forbids retries, since a failed attempt may have had its effect. Drop one."
        )
    if not isinstance(settings.checkpoint, bool):
        problems.append(f"checkpoint must be True or False, not {settings.checkpoint!r}.")
    elif settings.checkpoint and not settings.rerun:
        problems.append(
            "rerun=False forbids a checkpoint, since the stage runs again to go on from one. Drop one."
        )
    if settings.validate is not None and not callable(settings.validate):
        problems.append("validate must be a function of the output.")
    if not isinstance(settings.skills, list | tuple) or not all(
        isinstance(s, Skill) for s in settings.skills
    ):
        problems.append("skills must be a list of Skill.")
    if not isinstance(settings.tools, list | tuple | None):
        problems.append("tools must be a list of functions or tool names.")
    return [problem for problem in problems if problem]


def wants_context(function: Callable[..., Any]) -> bool:
    """True if a route function or a validator needs a second argument."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in, such as `bool`
        return False
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) > 1

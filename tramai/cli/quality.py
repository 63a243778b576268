"""The subcommands that take a service's method: `call`, `eval` and `tune`."""

import json
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from tramai.cli.loading import given_engine, imported
from tramai.cli.report import Exit, as_text, say
from tramai.core.cases import Case
from tramai.core.checks import suggest
from tramai.core.errors import ConfigurationError, StoreError, TramaiError
from tramai.engine import steps
from tramai.engine.engine import TramaiEngine
from tramai.engine.service_method import ServiceMethod
from tramai.quality import Evaluation, evaluate, load_cases, tune
from tramai.quality.cases.checking import Parameter, answer_reader
from tramai.quality.cases.data import as_json
from tramai.quality.paths import given_path


def _service_method(arguments: Namespace, stack: ExitStack, model: str | None = None) -> Callable[..., Any]:
    """The method that MODULE:Service.method names, on the given engine or else on a new one for `model`."""
    service, dot, name = arguments.method.rpartition(".")
    if not dot or ":" not in service:
        raise ConfigurationError(
            f"{arguments.method!r} is not MODULE:Service.method, such as app.desk:Desk.classify."
        )
    declared = imported(service, type)
    engine = given_engine(arguments, model) or TramaiEngine(model=model)
    proxy = stack.enter_context(engine).create(declared)
    methods = [each for each in vars(type(proxy)) if not each.startswith("_")]
    if name not in methods:
        raise ConfigurationError(f"{service} has no method {name!r}. {suggest(name, methods)}")
    method: Callable[..., Any] = getattr(proxy, name)
    return method


def _given_cases(arguments: Namespace, method: Callable[..., Any], *, by_model: bool = False) -> list[Case]:
    """Those in CASES. A single `--expected` is the whole answer, unless it names one of its fields."""
    names = [name for each in arguments.expected or ["expected"] for name in each.split(",")]
    are_fields = len(names) > 1 or (
        arguments.expected and answer_reader(ServiceMethod.of(method, arguments.command)).has_field(names[0])
    )
    columns = dict(_pairs(arguments.column or [], "PARAMETER=COLUMN"))
    return load_cases(arguments.cases, names if are_fields else names[0], columns, by_model)


def _check_writable(path: str | None, *, is_folder: bool = False) -> None:
    """So that a result is not lost after its calls were paid for."""
    if path is None or path == "-":
        return
    target = given_path("path", path).absolute()
    nearest = next(each for each in (target, *target.parents) if os.path.exists(each))
    wants_folder = is_folder or nearest != target
    if nearest.is_dir() != wants_folder or not os.access(nearest, os.W_OK):
        kind = "folder" if wants_folder else "file"
        raise StoreError(f"Cannot write to {path}: {nearest} is no {kind} that you may write.")


def _is_same_file(first: str, second: str) -> bool:
    return given_path("path", first).resolve() == given_path("path", second).resolve()


def write_page(path: str, page: str) -> None:
    target = given_path("path", path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(page, "utf-8")
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}.") from error


def call(arguments: Namespace, stack: ExitStack) -> tuple[Exit, str]:
    method = ServiceMethod.of(_service_method(arguments, stack, arguments.model), "call")
    if arguments.model is not None:
        method = method.with_options({"model": arguments.model})
    values = _values(method, arguments.pairs)
    if arguments.preview:
        shown = method.preview(values)
        messages = [{"role": each.role, "content": each.content} for each in shown.messages]
        return Exit.COMPLETED, as_text(asdict(shown) | {"messages": messages})
    if method.operation.returns.stream:
        raise ConfigurationError(f"{method.name} is a stream. Use a method that returns a whole answer.")
    started = method.begin(values)
    try:
        value = method.runtime.thread.run(steps.run(started), started.caller)
    except (ConfigurationError, StoreError):
        raise
    except TramaiError as error:
        say(f"tramai: {error}")
        return Exit.FAILED, ""
    return Exit.COMPLETED, as_text(as_json(value.value if method.operation.returns.with_report else value))


def _values(method: ServiceMethod, words: list[str]) -> dict[str, Any]:
    """The parameter's type decides between text and JSON, as for a table's cell."""
    parameters, values = method.parameters, {}
    for name, text in _pairs(words, "NAME=VALUE"):
        if name not in parameters:
            raise ConfigurationError(f"{method.name} has no parameter {name!r}. {suggest(name, parameters)}")
        try:
            values[name] = Parameter(parameters[name], method.operation.local_names).read(text, is_text=True)
        except ValueError as error:
            raise ConfigurationError(str(error)) from None
    for name, parameter in parameters.items():
        if name not in values and parameter.default is parameter.empty:
            raise ConfigurationError(f"{method.name} needs the argument {name!r}. Add {name}=VALUE.")
    return values


def _pairs(words: list[str], form: str) -> Iterator[tuple[str, str]]:
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            raise ConfigurationError(f"{json.dumps(word)} is not {form}.")
        yield name, value


def run_evaluations(arguments: Namespace, stack: ExitStack) -> tuple[Exit, str]:
    models = arguments.models or [None]
    if len(models) > 1 and arguments.save:
        raise ConfigurationError("--save keeps one evaluation. Give one --model with it.")
    _check_writable(arguments.save)
    _check_writable(arguments.html)
    baseline = None if arguments.baseline is None else Evaluation.load(arguments.baseline)
    if baseline and arguments.save and _is_same_file(arguments.save, arguments.baseline):
        raise ConfigurationError(
            "--save would replace the baseline, even with a worse result. Save to another file, "
            "and move that over the baseline when the command succeeds."
        )
    method = _service_method(arguments, stack, models[0])
    cases = _given_cases(arguments, method)
    options: list[dict[str, Any]] = [{} if model is None else {"model": model} for model in models]
    for each in options:  # a mistake in the last model's name must show before the first is paid for
        _ = ServiceMethod.of(method, "eval").with_options(each).binding
    results = [evaluate(method, cases, repeats=arguments.repeats, **each) for each in options]
    if arguments.save:  # before the comparison, which refuses a baseline with other cases
        results[0].save(arguments.save)
    parts = [str(each) for each in results]
    for model, result in zip(models[1:], results[1:], strict=True):
        parts.append(f"{model} against {models[0]}: {result.compare(results[0])}")
    code = Exit.COMPLETED
    if baseline is not None:
        for model, result in zip(models, results, strict=True):
            parts.append(f"{model or 'This'} against the baseline: {result.compare(baseline)}")
            try:
                result.assert_no_worse_than(baseline)
            except AssertionError as lost:
                say(f"tramai: {lost}")
                code = Exit.FAILED
    if arguments.html is not None:
        first, *others = [baseline, *results] if baseline else results
        if arguments.html == "-":
            say("\n\n".join(parts))
            return code, first.to_html(*others)
        write_page(arguments.html, first.to_html(*others))
    return code, "\n\n".join(parts) + "\n"


def run_tuning(arguments: Namespace, stack: ExitStack) -> tuple[Exit, str]:
    names = ("accuracy", "confidence", "embedding", "model_cases", "unsure", "share_cases", "seed", "model")
    keywords = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    _check_writable(arguments.to, is_folder=True)
    _check_writable(arguments.html)
    method = _service_method(arguments, stack, arguments.model)
    tuning = tune(method, _given_cases(arguments, method, by_model=arguments.by_model), **keywords)
    tuning.save(arguments.to)
    if arguments.html == "-":
        say(str(tuning))
        return Exit.COMPLETED, tuning.to_html()
    if arguments.html is not None:
        write_page(arguments.html, tuning.to_html())
    return Exit.COMPLETED, f"{tuning}\n"

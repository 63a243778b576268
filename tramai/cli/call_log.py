"""The subcommand `log`."""

import json
import os
from argparse import Namespace
from contextlib import ExitStack
from datetime import date, datetime
from typing import Any

from tramai.cli.loading import imported
from tramai.cli.quality import write_page
from tramai.cli.report import Exit, as_text, timestamp
from tramai.core.errors import ConfigurationError
from tramai.engine.engine import TramaiEngine
from tramai.pages import render_page
from tramai.quality import SqliteCallLog
from tramai.quality.cases.data import as_json
from tramai.quality.log.entries import LoggedCall


def log(arguments: Namespace, stack: ExitStack) -> tuple[Exit, str]:
    if arguments.call_id is None and arguments.label is not None:
        raise ConfigurationError("--label needs a call: tramai log CALL_ID --label VALUE.")
    calls, since = _opened(arguments, stack), _moment(arguments.since)
    namespace = ... if arguments.namespace is None else arguments.namespace
    if arguments.spend is not None:
        if arguments.call_id or arguments.of or arguments.failed or arguments.html:
            raise ConfigurationError("--spend takes only --namespace and --since.")
        keys = [each.strip() for each in arguments.spend.split(",")]
        return Exit.COMPLETED, as_text(calls.spend(keys, namespace, since))
    if arguments.call_id is None:
        failed = arguments.failed or None
        found = calls.calls(arguments.of, namespace, since=since, failed=failed, limit=arguments.limit)
        data: Any = [_brief(each) for each in found]
    else:
        found = [_one(calls, arguments)]
        data = _whole(found[0])
    if arguments.html is None:
        return Exit.COMPLETED, as_text(data)
    page = render_page("tramai.quality.log", calls=found)
    if arguments.html != "-":
        write_page(arguments.html, page)
    return Exit.COMPLETED, page if arguments.html == "-" else ""


def _opened(arguments: Namespace, stack: ExitStack) -> SqliteCallLog:
    if arguments.engine is not None:
        for observer in imported(arguments.engine, TramaiEngine)._runtime.observers:
            if isinstance(observer, SqliteCallLog):
                return observer
        raise ConfigurationError(f"{arguments.engine} has no SqliteCallLog among its observers.")
    if not os.path.exists(os.path.expanduser(arguments.log)):
        raise ConfigurationError(f"There is no call log {arguments.log!r}. Name it with --log or --engine.")
    return stack.enter_context(SqliteCallLog(arguments.log))


def _one(calls: SqliteCallLog, arguments: Namespace) -> LoggedCall:
    call = calls.get(arguments.call_id)
    if call is None or arguments.namespace not in (None, call.namespace):
        raise ConfigurationError(f"The log has no call {arguments.call_id!r}. See `tramai log`.")
    if arguments.label is None:
        return call
    calls.label(call.call_id, _label(arguments.label, call.value))
    return calls.get(call.call_id) or call


def _label(text: str, answer: Any) -> Any:
    """JSON if it can be read so. But where the call's answer was text, 1042 or true is text too."""
    try:
        data = json.loads(text)
    except ValueError:
        return text
    return text if isinstance(answer, str) and isinstance(data, int | float) else data


def _moment(text: str | None) -> date | None:
    try:
        return None if text is None else (date if len(text) <= 10 else datetime).fromisoformat(text)
    except ValueError:
        raise ConfigurationError(
            f"--since must be like 2024-01-31 or 2024-01-31T09:30, not {text!r}."
        ) from None


def _brief(call: LoggedCall) -> dict[str, Any]:
    return {
        "call_id": call.call_id,
        "time": timestamp(call.time),
        "method": call.method,
        "namespace": call.namespace,
        "route": call.report.route,
        "tokens": call.usage.total_tokens,
        "cost": call.cost,
        "error": call.error,
    }


def _whole(call: LoggedCall) -> dict[str, Any]:
    names = ["conversation_id", "metadata", "usage", "attempts"]
    names += ["arguments", "value"] * (call.arguments is not None) + ["expected"] * call.is_labelled
    messages = [
        {name: value for name, value in as_json(each).items() if value or name == "content"}
        for each in call.messages
    ]
    timing = {"cached": call.report.cached, "duration": call.report.duration}
    return (
        _brief(call)
        | timing
        | {name: as_json(getattr(call, name)) for name in names}
        | {"messages": messages}
    )

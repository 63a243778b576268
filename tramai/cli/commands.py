"""Carries out a parsed command line."""

import asyncio
import traceback
from argparse import Namespace
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from dataclasses import asdict

from tramai.cli import call_log, quality, report, running
from tramai.cli.loading import Named, load
from tramai.cli.report import Exit, as_text, say, timestamp
from tramai.cli.stores import has_runs, open_runs
from tramai.cli.working import work
from tramai.core.errors import ConfigurationError, StoreError, TramaiError
from tramai.flow import FlowRunner, Journal, RunBusyError, RunError, lifecycle
from tramai.flow.spec.editor_schema import definition_schema
from tramai.service.options import OptionKeywords, call_options

_ON_METHODS = {
    "call": quality.call,
    "eval": quality.run_evaluations,
    "tune": quality.run_tuning,
    "log": call_log.log,
}
_EXITS = {RunBusyError: Exit.BUSY, StoreError: Exit.STORE}


def execute(arguments: Namespace, write: Callable[[str], object] = print) -> tuple[Exit, str]:
    """The exit code, and the text for stdout. Commands that go on for long `write` their lines at once."""
    try:
        if arguments.command in _ON_METHODS:
            return _on_method(arguments)
        if arguments.command == "schema":
            return Exit.COMPLETED, as_text(definition_schema())
        named = load(arguments)
        if arguments.command == "graph" and named.flow:
            return Exit.COMPLETED, named.flow.to_mermaid().rstrip() + "\n"
        with call_options(namespace=getattr(arguments, "namespace", None)):
            return asyncio.run(_dispatch(arguments, named, write))
    except TramaiError as error:
        say(f"tramai: {error}")
        return next((code for kind, code in _EXITS.items() if isinstance(error, kind)), Exit.USAGE), ""
    except SystemExit as error:  # its code would pass for one of ours
        say(
            f"tramai: The flow's code called sys.exit({error.code!r}). Have it return, or raise an exception."
        )
        return Exit.FAILED, ""
    except KeyboardInterrupt:
        return Exit.INTERRUPTED, ""


def _on_method(arguments: Namespace) -> tuple[Exit, str]:
    """A gate reads the code 1 as "worse", so nothing that goes wrong may end with it, as a crash would."""
    namespace: OptionKeywords = {} if arguments.namespace is None else {"namespace": arguments.namespace}
    try:
        with ExitStack() as stack, call_options(**namespace):
            return _ON_METHODS[arguments.command](arguments, stack)
    except (ConfigurationError, StoreError):
        raise
    except TramaiError as error:
        say(" ".join([f"tramai: {error}", *getattr(error, "__notes__", ())]))
        return Exit.NO_ANSWER, ""
    except (Exception, SystemExit):  # in the user's own validator, tool or interceptor
        say(traceback.format_exc().rstrip())
        return Exit.USAGE, ""


async def _dispatch(arguments: Namespace, named: Named, write: Callable[[str], object]) -> tuple[Exit, str]:
    async with AsyncExitStack() as stack:
        if arguments.command == "run":
            return await running.run(arguments, named, stack)
        if arguments.command in ("resume", "answer"):
            return await running.resume(arguments, named, stack)
        if arguments.command == "work":
            return await work(arguments, named, stack, write)
        is_empty = arguments.command == "list" and not has_runs(arguments)
        runner = FlowRunner(runs=None if is_empty else open_runs(arguments, stack))
        if arguments.command == "check" and named.flow:
            runs = await runner.compatibility(named.flow)
            is_stuck = any(run.verdict == "stuck" for run in runs)
            return Exit.FAILED if is_stuck else Exit.COMPLETED, as_text([asdict(run) for run in runs])
        if arguments.command == "watch":
            async for event in runner.watch(arguments.run_id, arguments.after):
                write(report.as_line(asdict(event)))
            return Exit.COMPLETED, ""
        return Exit.COMPLETED, await _ON_RUNS[arguments.command](runner, arguments)


async def _list(runner: FlowRunner, arguments: Namespace) -> str:
    runs = await runner.list_runs(limit=arguments.limit, status=arguments.status, before=arguments.before)
    listed = [asdict(run) for run in runs]
    for run in listed:
        run |= {time: run[time] and timestamp(run[time]) for time in ("started", "updated", "due")}
    return as_text(listed)


async def _prune(runner: FlowRunner, arguments: Namespace) -> str:
    return as_text({"deleted": await runner.prune(older_than=arguments.older_than)})


async def _show(runner: FlowRunner, arguments: Namespace) -> str:
    records = await runner._runs._read(lifecycle.run_key(arguments.run_id))
    return as_text(report.details(Journal(arguments.run_id, records.events), records.answers))


async def _cancel(runner: FlowRunner, arguments: Namespace) -> str:
    await runner.cancel(arguments.run_id, reason=arguments.reason.encode(errors="replace").decode())
    journal = await runner.journal(arguments.run_id)
    if journal.status == "completed":
        raise RunError(f"The run {arguments.run_id!r} has completed, so it cannot be cancelled.")
    return as_text(report.outcome(journal))


async def _delete(runner: FlowRunner, arguments: Namespace) -> str:
    await runner.delete(arguments.run_id)
    return as_text({"run_id": arguments.run_id, "status": "deleted"})


async def _replay(runner: FlowRunner, arguments: Namespace) -> str:
    return (await runner.journal(arguments.run_id)).to_html()


_ON_RUNS = {
    "list": _list,
    "show": _show,
    "cancel": _cancel,
    "delete": _delete,
    "replay": _replay,
    "prune": _prune,
}

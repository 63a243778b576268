"""`tramai work`: recovers runs until it is stopped."""

import asyncio
import contextlib
import logging
import signal
from argparse import Namespace
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import asdict
from typing import Any

from tramai.cli.loading import Named
from tramai.cli.report import Exit, as_line, say
from tramai.cli.stores import open_runs, open_sessions
from tramai.engine.engine import TramaiEngine
from tramai.flow import Failed, FlowRunner, RunResult


async def work(
    arguments: Namespace, named: Named, stack: AsyncExitStack, write: Callable[[str], object]
) -> tuple[Exit, str]:
    runner = FlowRunner(
        await stack.enter_async_context(named.engine or TramaiEngine(model=arguments.model)),
        runs=open_runs(arguments, stack, create=True),
        sessions=open_sessions(arguments, stack),
    )
    for flow in named.flows:
        runner.register(flow)
    recovery = runner._recovery(named.options, arguments.migrate, only_in=arguments.namespace)

    def report(result: RunResult[Any]) -> None:
        run = {
            "run_id": result.run_id,
            "namespace": result.namespace,
            "status": type(result).__name__.lower(),
        }
        write(as_line(run | ({"failure": asdict(result.failure)} if isinstance(result, Failed) else {})))

    logging.basicConfig(format="%(message)s")  # for warnings, unless the user's module has set logging up
    task, stopped = asyncio.create_task(recovery.forever(report)), asyncio.Event()
    task.add_done_callback(lambda _: stopped.set())
    with contextlib.suppress(NotImplementedError):  # on Windows
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    say(f"Working on {', '.join(flow.name for flow in named.flows)}")
    try:
        await stopped.wait()
    finally:  # its runs are given up, so that another worker takes them at once
        task.cancel()
        await asyncio.wait([task])
    if not task.cancelled():
        task.result()
    return Exit.COMPLETED, ""

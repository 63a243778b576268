"""A model drafts an announcement, code checks it, and you sign it off or send it back.

While it waits for you no process runs: each command opens the run from review.db.
"""

import argparse
import asyncio
import sys
from contextlib import closing
from typing import Protocol

from pydantic import BaseModel

from tramai import TramaiEngine, TramaiError, ai_service, operation
from tramai.flow import (
    END,
    START,
    Cancelled,
    Completed,
    Failed,
    Flow,
    FlowRunner,
    Paused,
    Reject,
    SqliteRunStore,
    StageContext,
)

MAX_WORDS = 60


class Decision(BaseModel):
    ok: bool
    note: str = ""


@ai_service(system="You write short, friendly announcements. Reply with the announcement only.")
class Writer(Protocol):
    @operation("Announce this in two sentences: {{ news }}\n{{ wishes }}")
    async def announce(self, news: str, wishes: str) -> str: ...


def short_enough(text: str) -> None:
    if len(text.split()) > MAX_WORDS:
        raise Reject(f"Use at most {MAX_WORDS} words.")


flow = Flow("review", input=str, output=str)


@flow.stage(retries=2, validate=short_enough)
async def draft(news: str, writer: Writer, context: StageContext) -> str:
    # The notes are all that you asked for so far. The feedback is why code rejected the last attempt.
    return await writer.announce(news, " ".join([*context.notes, context.feedback or ""]))


signoff = flow.pause("signoff", input=str, output=Decision)

flow.route(START, to=draft)
flow.route(draft, to=signoff)
flow.route(signoff, when=lambda decision: decision.ok, to=END, send=lambda _, context: context.received)
flow.route(signoff, to=draft, send=lambda _, context: context.input, remember=lambda decision: decision.note)


async def advance(runner: FlowRunner, arguments: argparse.Namespace) -> None:
    if arguments.approve or arguments.revise is not None:
        result = await runner.resume(flow, arguments.run_id)  # gives the open request again
        if isinstance(result, Paused):
            decision = Decision(ok=arguments.approve, note=arguments.revise or "")
            result = await runner.resume(flow, arguments.run_id, answers={result.requests[0].id: decision})
    else:
        result = await runner.run(flow, arguments.news, run_id=arguments.run_id)
    match result:
        case Paused([request]):
            print(f"Draft: {request.value}")
            print(f"Run this again with --run-id {result.run_id} and either --approve or --revise NOTE.")
        case Completed(text):
            print(f"Approved: {text}")
        case Failed(failure):
            sys.exit(f"error: {failure.message}")
        case Cancelled(reason):
            sys.exit(f"cancelled: {reason}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    action = parser.add_mutually_exclusive_group()
    action.add_argument("news", nargs="?", default="Our library is now open on Sundays from 10 to 4.")
    action.add_argument("--approve", action="store_true")
    action.add_argument("--revise", metavar="NOTE")
    parser.add_argument("--run-id")
    parser.add_argument("--model", default="local")
    arguments = parser.parse_args()
    if (arguments.approve or arguments.revise is not None) and not arguments.run_id:
        parser.error("--approve and --revise need the --run-id of a draft")

    with TramaiEngine(model=arguments.model) as engine, closing(SqliteRunStore("review.db")) as runs:
        asyncio.run(advance(FlowRunner(engine, runs=runs), arguments))


if __name__ == "__main__":
    try:
        main()
    except TramaiError as error:
        sys.exit(f"error: {error}")

"""A user's module, which the command's tests copy into their folder as jobs.py."""

import asyncio
import os
import sys
import time
from datetime import date
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from tramai import TramaiEngine
from tramai.flow import END, START, Flow, StageContext
from tramai.testing import FakeProvider

asyncio.run(asyncio.sleep(0))  # a module may run a loop of its own
print("printed on import")


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    count: int
    due: date


def line(*stages, **options):
    flow = Flow(stages[0].__name__, **options)
    nodes = [flow.stage(stage, rerun=stage is not fragile) for stage in stages]
    for source, target in zip([START, *nodes], nodes, strict=False):
        flow.route(source, to=target)
    return flow


def double(order: Order, context: StageContext) -> Order:
    print("printed by a stage")
    os.write(1, b"written by a library\n")
    context.say("Doubling \x1b[2J")
    return Order(count=order.count * 2, due=order.due)


def same(value):
    return value


def count(_, context: StageContext) -> int:
    context.session["n"] = context.session.get("n", 0) + 1
    return context.session["n"]


def read(name: str) -> str:
    return Path(name).read_text()


def leave(_):
    sys.exit(0)


def once(name: str) -> str:
    Path("once").touch(exist_ok=False)
    return name


def wait(name: str, context: StageContext) -> str:
    context.say("waiting")
    while not Path(name).exists():
        time.sleep(0.01)
    return "done"


def fragile(name: str, context: StageContext) -> str:
    return wait(name, context)


orders = line(double, input=Order, output=Order)
text, anything, counter, reader = line(same, input=str), line(same), line(count), line(read)
slow, unsafe = line(once, wait, input=str), line(fragile, input=str)
leaving = line(leave)

votes = Flow("votes", input=str)
left, right = votes.pause("left", output=bool), votes.pause("right", output=Order)
votes.route(START, to=[left, right], join=END)

STAGES = {"count": count}
engine = TramaiEngine(FakeProvider(["From my engine."]), model="fake")

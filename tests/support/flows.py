"""Short ways to build flows."""

import asyncio
from itertools import pairwise

from tramai.flow import START, Flow


def chain(*functions, name="chain", stage=None, **options):
    """A flow of `functions` in a row, each with the settings in `stage`."""
    flow = Flow(name, **options)
    stages = [flow.stage(function, **(stage or {})) for function in functions]
    for source, target in pairwise([START, *stages]):
        flow.route(source, to=target)
    return flow


async def same(value):
    return value


async def hang(value):
    await asyncio.Future()


def failure_of(result):
    return result.failure.code, result.failure.step_id

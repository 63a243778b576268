"""Seeded random flows. Each output is a hash of all that its stage can see, so any difference shows."""

import asyncio
import itertools
import json
import random
import zlib

from tramai.flow import END, START, Flow, Paused, Reject, StageContext

SESSION = {"shared": 0, "spare": 1}


def mix(*values):
    return zlib.crc32(json.dumps(values, sort_keys=True).encode())


def random_flow(seed, on_step, *, rerun=True):
    """`on_step(step_id)` is called whenever a stage's code runs."""
    return _Builder(random.Random(seed), on_step, rerun, depth=0, may_fail=False).finish()


async def run_to_the_end(runner, flow, **options):
    """Start or resume the run "r", and answer its requests one at a time."""
    result = await runner.run(flow, 1, run_id="r", session_id="s", session=SESSION, **options)
    while isinstance(result, Paused):
        request = result.requests[-1]
        result = await runner.resume(flow, "r", answers={request.id: mix(request.value)}, **options)
    return result


def committed(events):
    return {event.step_id for event in events if event.kind in ("step.completed", "step.failed")}


class _Builder:
    """Builds from the end backwards: each block leads to `then`, and gives its first stage."""

    def __init__(self, dice, on_step, rerun, depth, may_fail):
        self.dice, self.on_step, self.rerun, self.depth, self.may_fail = dice, on_step, rerun, depth, may_fail
        self.flow = Flow(f"level{depth}", input=int, output=int, max_steps=500)
        self.names = (f"s{n}" for n in itertools.count())

    def finish(self):
        self.flow.route(START, to=self.sequence(END, self.depth))
        return self.flow

    def sequence(self, then, depth):
        blocks = [self.plain, self.retry, self.failure, self.dead_end, self.pause]
        if depth < 3:
            blocks += [self.loop, self.fork, self.map, self.pick, self.nest, self.doomed] * (
                2 if depth == 0 else 1
            )
        for _ in range(self.dice.randint(1, 2) + (depth == 0)):
            then = self.dice.choice(blocks)(then, depth + 1)
        return then

    def stage(self, *, fails=False, retries=0):
        writes = self.dice.choice([None, None, "own", "own", "shared", "remove"])

        async def work(value, context: StageContext) -> int:
            self.on_step(context.step_id)
            for _ in range(random.randrange(4)):  # not seeded: the order of completion must not matter
                await asyncio.sleep(0)
            seen = [value, context.input, context.received, context.notes, context.session, context.feedback]
            output = mix(context.step_id, context.visit, *seen)
            if writes == "remove":
                context.session.pop("spare", None)
            elif writes:
                context.session[context.step_id if writes == "own" else "shared"] = output
            if context.attempt <= retries:
                raise Reject("again")
            if fails and output % 3:
                raise RuntimeError("broken")
            return output

        settings = {"retries": retries} if self.rerun else {"rerun": False}
        return self.flow.stage(work, name=next(self.names), **settings)

    def route(self, source, to, **options):
        if self.dice.random() < 0.4:
            options["remember"] = lambda value, context: mix(value, context.notes)
        self.flow.route(source, to=to, **options)
        return source

    def handle(self, source, code, then):
        # Only the code: which of two failing branches is first depends on timing.
        self.flow.route(
            source, on_error=code, to=self.plain(then), send=lambda f: mix(f.code), remember=lambda f: f.code
        )
        return source

    def plain(self, then, depth=None):
        return self.route(self.stage(), then)

    def retry(self, then, depth):
        return self.route(self.stage(retries=int(self.rerun)), then)

    def failure(self, then, depth):
        stage = self.route(self.stage(fails=True), then)
        return stage if self.may_fail else self.handle(stage, "stage_error", then)

    def dead_end(self, then, depth):
        return self.handle(self.route(self.stage(), then, when=lambda value: value % 2), "no_route", then)

    def pause(self, then, depth):
        return self.route(self.flow.pause(next(self.names), input=int, output=int), then)

    def loop(self, then, depth):
        tail, rounds = self.stage(), self.dice.randint(2, 3)
        head = self.sequence(tail, depth)
        self.route(tail, head, when=lambda _, context: context.visit % rounds)
        self.route(tail, then)
        return head

    def fork(self, then, depth, picks=False):
        branches = [self.sequence(END, depth) for _ in range(self.dice.randint(2, 3))]
        pick = (lambda v: [each for n, each in enumerate(branches) if v >> n & 3]) if picks else None
        return self.split(branches, then, pick=pick)

    def pick(self, then, depth):
        return self.fork(then, depth, picks=True)

    def map(self, then, depth):
        return self.split(self.sequence(END, depth), then, each=lambda v: [v + n for n in range(v % 4)])

    def split(self, to, then, **options):
        join = self.handle(self.plain(then), "session_conflict", then)
        return self.route(self.stage(), to, join=join, limit=self.dice.choice([1, 2, 8]), **options)

    def doomed(self, then, depth):
        """A sub-flow with a fork, where a branch is likely to fail while its siblings work or wait."""
        inner = _Builder(self.dice, self.on_step, self.rerun, depth, may_fail=True)
        branches = [inner.sequence(END, depth + 1), inner.plain(inner.failure(END, depth))]
        inner.flow.route(START, to=inner.split(self.dice.sample(branches, 2), END))
        return self.include(inner.flow, then, guarded=True)

    def nest(self, then, depth):
        guarded = self.dice.random() < 0.5
        inner = _Builder(self.dice, self.on_step, self.rerun, depth, guarded or self.may_fail).finish()
        return self.include(inner, then, guarded)

    def include(self, inner, then, guarded):
        scope = self.dice.choice(["call", "compose", "delegate"])
        node = self.route(self.flow.include(inner, scope=scope, name=next(self.names)), then)
        return self.handle(node, "stage_error", then) if guarded else node

"""Evaluate a method, tune it, and compare: python examples/tuning.py [MODEL]

It needs the extras `local` and `tuning`, and no key. The tickets are model-written and model-labelled.
"""

import sys
import tempfile
from pathlib import Path
from typing import Literal, Protocol

from tramai import Result, TramaiEngine, ai_service, operation
from tramai.quality import Tuning, evaluate, load_cases, tune

TICKETS = Path(__file__).with_name("tickets.csv")


@ai_service("You pass support tickets to a team: billing, shipping, account or bug.")
class Desk(Protocol):
    @operation("{{ text }}")
    def classify(self, text: str) -> Result[Literal["billing", "shipping", "account", "bug"]]: ...


def main(model: str = "local") -> None:
    cases = load_cases(TICKETS, expected="team")  # in random order
    test, rest = cases[:30], cases[30:]

    with TramaiEngine(model=model) as engine, tempfile.TemporaryDirectory() as folder:
        desk = engine.create(Desk)
        before = evaluate(desk.classify, test)
        print(before, end="\n\n")

        # So few cases cannot show the default accuracy of 0.95 for most calls.
        tune(desk.classify, rest, accuracy=0.9, model_cases=15).save(folder)
        tuning = Tuning.load(folder)
        print(tuning, end="\n\n")

    with TramaiEngine(model=model, tunings=[tuning]) as engine:
        after = evaluate(engine.create(Desk).classify, test)  # the same Protocol, and the same call

    learned = sum(each.report.route == "learned" for each in after.outcomes)
    print(f"Tuned, it scores {after.score}: {after.compare(before)}")
    print(f"{learned} of {len(test)} calls needed no language model.")


if __name__ == "__main__":
    main(*sys.argv[1:2])

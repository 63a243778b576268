"""Announce an event, with no flow of your own. Run it again, and the plan is refined or reused."""

import argparse
import sys

from tramai import TramaiEngine, TramaiError, call_options
from tramai.flow import FlowRunner
from tramai.planner import Planner, PlanTask, SqlitePlanStore, ThresholdStrategy

TASK = PlanTask(
    requirements="Write a one-sentence announcement of the event.",
    materials={
        "what": "The event is a pottery workshop.",
        "when": "It is on Saturday at 10 am.",
        "where": "It is at the town library.",
    },
)
# Lower than the defaults, so that a small model's second run can already reuse a plan.
STRATEGY = ThresholdStrategy(refine_at=3, reuse_at=6, min_runs=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local", help="such as ollama:llama3.2 or local:model.gguf")
    parser.add_argument("--plans", default="plans.db", help="the file that keeps plans and scores")
    arguments = parser.parse_args()

    with TramaiEngine(model=arguments.model) as engine, SqlitePlanStore(arguments.plans) as store:
        planner = Planner(FlowRunner(engine), store=store, strategy=STRATEGY, max_nodes=4)
        # A small model's checks vary from one sample to the next, and may reject a good result.
        with call_options(temperature=0 if arguments.model.startswith("local") else None):
            outcome = engine.run_blocking(planner.run(TASK))

    print("Plan:")
    for node in outcome.plan.nodes:
        print(f"  {node.id} ({', '.join(node.inputs)}): {node.instruction}\n    Check: {node.criteria}")
    print(f"Result: {outcome.value}\nScore: {outcome.score:.1f} of 10\nOrigin: {outcome.origin}")
    if arguments.model == "local":
        print("This model is too small to judge, so do not trust its score. Try --model.", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except TramaiError as error:
        sys.exit(f"error: {error}")

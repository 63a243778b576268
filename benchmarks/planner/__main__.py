"""A plan against one plain call, on announcements that are scored by the share of facts that they give."""

import argparse

from tramai import TramaiEngine, call_options
from tramai.flow import FlowRunner
from tramai.planner import Planner, PlanTask

_EVENTS = [
    ("pottery workshop", "Saturday", "town library"),
    ("chess evening", "Monday", "old school"),
    ("book sale", "Friday", "market hall"),
    ("choir concert", "Sunday", "harbour church"),
    ("bike repair class", "Tuesday", "fire station"),
    ("film night", "Thursday", "youth centre"),
]
_SENTENCES = {"what": "The event is a {}.", "when": "It is on {}.", "where": "It is at the {}."}


def task_for(event):
    materials = {
        name: text.format(fact) for (name, text), fact in zip(_SENTENCES.items(), event, strict=True)
    }
    return PlanTask("Write a one-sentence announcement of the event.", materials)


def facts_given(task, announcement):
    event = next(each for each in _EVENTS if task_for(each) == task)
    return 10 * sum(fact.lower() in announcement.lower() for fact in event) / len(event)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local")
    first, *others = map(task_for, _EVENTS)
    with TramaiEngine(model=parser.parse_args().model) as engine, call_options(temperature=0, timeout=None):
        planner = Planner(FlowRunner(engine), score=facts_given, max_nodes=4)
        engine.run_blocking(planner.run(first))
        for trial in engine.run_blocking(planner.compare(others)):
            name = f"a plan of {len(trial.plan.nodes)} nodes" if trial.plan else "one plain call"
            print(f"{name}: {trial.mean_score:.1f} of 10, {trial.usage.total_tokens:,} tokens")


if __name__ == "__main__":
    main()

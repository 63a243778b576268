"""Times durable flows beside LangGraph, checks how they scale, and prints tables."""

import argparse
import contextlib
import gc
import re
import statistics
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

from benchmarks.calls.report import machine, table, verdict_row
from benchmarks.flows import growth, ours, theirs, workers
from tests.support.postgres import SETTINGS, serving

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "durability.md"
_FIGURES = re.compile(r"(?<=<!-- flows -->\n).*(?=<!-- /flows -->)", re.DOTALL)

PEERS = ("langgraph", "langgraph-checkpoint-sqlite", "langgraph-checkpoint-postgres")
SIZE = 1000
TARGETS = {"loop": 0.5, "map": 0.25}
MOST_GROWTH = 13  # "about ten times"
STAGES = {"async": False, "plain": True}
RUNNERS = {
    "tramai": ours.run,
    'LangGraph, `"sync"`': partial(theirs.run, durability="sync"),
    'LangGraph, `"async"`': partial(theirs.run, durability="async"),
}


@contextlib.contextmanager
def new_file(folder):
    with tempfile.TemporaryDirectory(dir=folder) as fresh:
        yield Path(fresh) / "runs.db"


def medians(jobs, rounds, new_place):
    """The jobs take turns, so that a slow spell of the machine hits them all. Each gets a new store."""
    times = [[] for _ in jobs]
    for _ in range(rounds):
        for job, found in zip(jobs, times, strict=True):
            gc.collect()
            with new_place() as place:
                found.append(job(place))
    return [statistics.median(found) for found in times]


def comparison(measure, database):
    rows = []
    for shape, target in TARGETS.items():
        for stages, plain in STAGES.items():
            times = measure([partial(run, shape, SIZE, plain=plain) for run in RUNNERS.values()])
            title, *verdict = verdict_row(f"{shape}, {stages} stages", times[0] / times[1], target)
            rows.append([title, *map(_milliseconds, times), *verdict])
    return table([f"{SIZE:,} steps on {database} (ms)", *RUNNERS, "Ratio", "At most", "Holds"], rows)


def scaling(measure):
    rows = []
    for shape in TARGETS:
        for job in (ours.run, ours.resume):
            times = measure([partial(job, shape, size) for size in (SIZE, 10 * SIZE)])
            title, *verdict = verdict_row(f"{job.__name__} a {shape}", times[1] / times[0], MOST_GROWTH)
            rows.append([title, *map(_milliseconds, times), *verdict])
    return table(
        ["tramai (ms)", f"{SIZE:,} steps", f"{10 * SIZE:,} steps", "Ratio", "At most", "Holds"], rows
    )


def journal_growth(measure):
    rows = []
    for title, job, size, unit in growth.WORKLOADS:
        small, large = measure([partial(job, size), partial(job, 10 * size)])
        title, *verdict = verdict_row(f"{title}, from {size:,}", large / small, MOST_GROWTH)
        shown = [
            f"{_milliseconds(each)} ms" if unit == "time" else f"{each / 1000:,.0f} kB"
            for each in (small, large)
        ]
        rows.append([title, *shown, *verdict])
    return table(["Growth on SQLite", "Once", "Ten times", "Ratio", "At most", "Holds"], rows)


def on_postgres(rounds):
    with serving(settings={**SETTINGS, "fsync": "on"}) as server:
        measure = partial(medians, rounds=rounds, new_place=lambda: contextlib.nullcontext(server.new_url()))
        return f"{comparison(measure, 'PostgreSQL')}\n\n{workers.carry(server.new_url())}"


def _milliseconds(seconds):
    return f"{seconds * 1000:,.0f}"


def main():
    parser = argparse.ArgumentParser(prog="scripts/benchmark flows", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each workload (default 5)")
    parser.add_argument("--folder", type=Path, default=ROOT / "build", help="on the disk to measure")
    parser.add_argument("--update-docs", action="store_true", help="rewrite the manual's tables")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more.")
    options.folder.mkdir(parents=True, exist_ok=True)

    new_place = partial(new_file, options.folder)
    medians([partial(run, "loop", 10) for run in RUNNERS.values()], 1, new_place)  # lazy imports
    measure = partial(medians, rounds=options.rounds, new_place=new_place)
    versions = ", ".join(f"{name} {version(name)}" for name in PEERS)
    setting = f"Measured on {machine()}, medians of {options.rounds} round(s), with {versions}."
    text = "\n\n".join(
        [
            comparison(measure, "SQLite"),
            on_postgres(options.rounds),
            scaling(measure),
            journal_growth(measure),
            setting,
        ]
    )
    print(text)
    if options.update_docs:
        page = _FIGURES.sub(lambda _: f"\n{text}\n\n", PAGE.read_text(encoding="utf-8"))
        PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()

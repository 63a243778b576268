"""Measures what a call costs its client, prints a table and draws a chart."""

import argparse
import re
from pathlib import Path

from benchmarks.calls.cases import CASES, CLIENTS, MEMORY
from benchmarks.calls.report import markdown
from benchmarks.calls.run import ROOT, run

PAGE = ROOT / "docs" / "performance.md"
_FIGURES = re.compile(r"(?<=<!-- calls -->\n).*(?=<!-- /calls -->)", re.DOTALL)


def main():
    parser = argparse.ArgumentParser(prog="scripts/benchmark calls", description=__doc__)
    for option, names in (("--clients", [*CLIENTS]), ("--cases", [*CASES, MEMORY])):
        hint = f"any of {', '.join(names)}"
        parser.add_argument(option, nargs="+", choices=names, default=names, metavar="NAME", help=hint)
    parser.add_argument("--rounds", type=int, default=15, help="turns for each client (default 15)")
    parser.add_argument("--chart", type=Path, default=ROOT / "build" / "calls.png", help="a .png or .svg")
    parser.add_argument("--update-docs", action="store_true", help="rewrite the manual's tables and chart")
    options = parser.parse_args()
    clients = [client for client in CLIENTS if client in options.clients]
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more.")
    if options.chart.suffix not in (".png", ".svg"):
        parser.error("--chart must end in .png or .svg.")
    if options.update_docs and (clients != [*CLIENTS] or set(options.cases) != {*CASES, MEMORY}):
        parser.error("--update-docs needs a full run. Leave out --clients and --cases.")

    results = run(clients, options.cases, options.rounds)
    text = markdown(results, clients, options.rounds)
    print(text)

    # Imported late: on Linux, a child's peak memory starts from its parent's.
    from benchmarks.calls.chart import draw

    options.chart.parent.mkdir(parents=True, exist_ok=True)
    draw(results, options.chart)
    print(f"\nThe chart is in {options.chart}")
    if options.update_docs:
        draw(results, PAGE.with_suffix(".svg"))
        page = _FIGURES.sub(lambda _: f"\n{text}\n\n", PAGE.read_text(encoding="utf-8"))
        PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()

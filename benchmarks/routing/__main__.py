"""Measures pools and hedging beside LiteLLM's Router, against loopback servers, and prints a table."""

import argparse
import asyncio
import math
import operator
import os
import re
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

from benchmarks.calls.report import machine, table
from benchmarks.routing import clients, scenarios, server

PAGE = Path(__file__).parents[2] / "docs" / "routing.md"
_FIGURES = re.compile(r"(?<=<!-- routing -->\n).*(?=<!-- /routing -->)", re.DOTALL)

CLIENTS = {
    "tramai": clients.ours,
    "LiteLLM, default": partial(clients.theirs, strategy="simple-shuffle"),
    "LiteLLM, by latency": partial(clients.theirs, strategy="latency-based-routing"),
}
SCENARIOS = {
    "limits": scenarios.rate_limits,
    "slow": partial(scenarios.slow_member, callers=1),
    "slow-crowd": partial(scenarios.slow_member, callers=scenarios.CALLERS),
    "dead": scenarios.dead_member,
    "cpu": scenarios.cpu,
    "hedging": scenarios.hedging,
}
# By figure: its title, its format, and tramai's target.
ROWS = {
    "carried": ("Calls that three rate-limited members carry, over one's", ".2f", ">=", 2.7),
    "slow share 1": ("Share of a member ten times slower, 1 caller", ".0%", "<", 0.15),
    "recovery 1": ("Seconds until its share is back, 1 caller", ".0f", "<=", scenarios.RECOVERY),
    "slow share 16": ("Share of a member ten times slower, 16 callers", ".0%", "<", 0.15),
    "recovery 16": ("Seconds until its share is back, 16 callers", ".0f", "<=", scenarios.RECOVERY),
    "failed": ("Calls that fail when a member dies", "d", "<=", 0),
    "cpu": ("CPU of a pooled call, over a plain one's", ".2f", "<=", 1.1),
    "microseconds": ("CPU of a pooled call (µs)", ",.0f", None, None),
    "p99": ("99th percentile with hedging, over that without", ".2f", "<=", 0.25),
    "extra": ("More requests for that", ".1%", "<=", 0.1),
    "outage": ("More requests for 100 calls, when all replies are slow", "d", "<=", 20),
}
_HOLDS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}


async def measure(names, chosen):
    figures = {name: {} for name in names}
    async with server.running() as control:
        for scenario in chosen:
            for name in names:
                found = await SCENARIOS[scenario](CLIENTS[name], control)
                print(scenario, name, found, file=sys.stderr, flush=True)
                figures[name] |= found
    return figures


def report(figures):
    rows = []
    for key, (title, form, sign, target) in ROWS.items():
        if key in figures["tramai"]:
            cells = [
                "never" if each[key] == math.inf else format(each[key], form) for each in figures.values()
            ]
            holds = sign and ("yes" if _HOLDS[sign](figures["tramai"][key], target) else "**no**")
            rows.append([title, *cells, f"{sign} {target:{form}}" if sign else "", holds or ""])
    return table(["", *figures, "Target", "Holds"], rows)


def main():
    parser = argparse.ArgumentParser(prog="scripts/benchmark routing", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=SCENARIOS, default=[*SCENARIOS], help="the scenarios to run"
    )
    parser.add_argument("--alone", action="store_true", help="leave LiteLLM out")
    parser.add_argument("--update-docs", action="store_true", help="rewrite the manual's table")
    options = parser.parse_args()
    figures = asyncio.run(measure(["tramai"] if options.alone else [*CLIENTS], options.only))
    peer = "" if options.alone else f", with LiteLLM {version('litellm')}"
    busy = f"The machine's load average was {os.getloadavg()[1]:.1f}, this run included."
    text = f"{report(figures)}\n\nMeasured on {machine()}{peer}. {busy}"
    print(text)
    if options.update_docs:
        page = _FIGURES.sub(lambda _: f"\n{text}\n\n", PAGE.read_text(encoding="utf-8"))
        PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()

"""Results as Markdown."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from benchmarks.calls.cases import CASES, CLIENTS, MEMORY, MEMORY_LIMIT, TARGETS

SCALES = {"µs": 1e6, "ms": 1e3}
_PACKAGES = {"baml": "baml-py", "pydantic_ai": "pydantic-ai-slim"}


def figure(seconds, unit):
    value = seconds * SCALES[unit]
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def markdown(results, clients, rounds):
    packages = [_PACKAGES.get(client, client) for client in clients if client != "released"]
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    parts = [
        _figures(results, clients),
        table(["Target", "Ratio", "At most", "Holds"], list(_verdicts(results))),
        f"Measured on {machine()}, in up to {rounds} rounds, with {versions}.",
    ]
    return "\n\n".join(part for part in parts if part)


def _figures(results, clients):
    rows = [
        [f"{case.title} ({case.unit})", *(figure(found[c], case.unit) if c in found else "" for c in clients)]
        for name, case in CASES.items()
        if (found := results.get(name))
    ]
    return table(["Client CPU", *(CLIENTS[client] for client in clients)], rows)


def _verdicts(results):
    for target in TARGETS:
        ours = results.get(target.case, {}).get("tramai")
        theirs = results.get(target.other_case or target.case, {}).get(target.client)
        if ours and theirs:
            other = CASES[target.other_case].title if target.other_case else CLIENTS[target.client]
            yield verdict_row(f"{CASES[target.case].title} / {other}", ours / theirs, target.limit)
    if MEMORY in results:
        small, large = (f"{int(n):,} calls ({peak / 2**20:.1f} MiB)" for n, peak in results[MEMORY].items())
        before, after = results[MEMORY].values()
        yield verdict_row(f"Peak memory of a batch at {large} / at {small}", after / before, MEMORY_LIMIT)


def verdict_row(title, ratio, limit):
    return [title, f"{ratio:.2f}", f"{limit:g}", "yes" if ratio <= limit else "**no**"]


def table(head, rows):
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = [
        [row[0].ljust(widths[0]), *(cell.rjust(w) for cell, w in zip(row[1:], widths[1:], strict=True))]
        for row in (head, rule, *rows)
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def machine():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    processor = model[1] if model else platform.machine()
    return f"{processor} ({os.cpu_count()} cores), {platform.system()}, Python {platform.python_version()}"

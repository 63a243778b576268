"""Results as a chart: a panel of bars for each case."""

from math import ceil

import matplotlib
from matplotlib.figure import Figure

from benchmarks.calls.cases import CASES, CLIENTS
from benchmarks.calls.report import figure

_COLOURS = {"tramai": "#d9480f", "aiohttp": "#ced4da", "httpx": "#ced4da"}
_PEER = "#748399"
_STYLE = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "tramai"}


def draw(results, path):
    names = [name for name in CASES if results.get(name)]
    rows = max(ceil(len(names) / 2), 1)
    with matplotlib.rc_context(_STYLE):
        chart = Figure(figsize=(9, 0.4 + 1.8 * rows), layout="constrained")
        chart.suptitle("Client CPU (less is better; pale bars are written by hand, with no library's checks)")
        for place, name in enumerate(names, 1):
            _panel(chart.add_subplot(rows, 2, place), CASES[name], results[name])
        chart.savefig(path, metadata={"Date": None})


def _panel(axes, case, found):
    clients = sorted(found, key=found.get, reverse=True)
    values = [found[client] for client in clients]
    bars = axes.barh([CLIENTS[c] for c in clients], values, color=[_COLOURS.get(c, _PEER) for c in clients])
    axes.bar_label(bars, [figure(value, case.unit) for value in values], padding=3)
    axes.set_title(f"{case.title} ({case.unit})", loc="left", fontweight="bold", fontsize=10)
    axes.set(xticks=[], xlim=(0, max(values) * 1.15))
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)

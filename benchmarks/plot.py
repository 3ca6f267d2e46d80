"""Draws `report.panels`, given as JSON on standard input. Runs in the peers' environment."""

import json
import math
import sys
from statistics import median
from typing import Any

import matplotlib
from matplotlib.figure import Figure

OURS, THEIRS, INK, FAINT = "#2f6fdb", "#b4bac4", "#1f2328", "#656d76"
COLUMNS = 2
STYLE = {
    "font.size": 9,
    "text.color": INK,
    "svg.hashsalt": "benchmark",  # the same figures give the same file
}


def draw(panels: list[dict[str, Any]], path: str) -> None:
    rows = math.ceil((len(panels) + 1) / COLUMNS)
    figure = Figure(figsize=(10, 1.75 * rows), layout="constrained", facecolor="white")
    figure.get_layout_engine().set(hspace=0.1, wspace=0.04, w_pad=0.12, h_pad=0.08)
    cells = list(figure.subplots(rows, COLUMNS, squeeze=False).flat)
    for axes, panel in zip(cells, panels, strict=False):
        _draw_panel(axes, panel)
    for axes in cells[len(panels) :]:
        axes.set_axis_off()
    key = (
        "A bar is the median, and a dot is one run.\n"
        "Throughput is the best held with p99 under 2 s.\n"
        "A ratio is to the fastest peer in the same run.\n"
        "Each panel has its own scale."
    )
    cells[len(panels)].text(0, 0.6, key, color=FAINT, va="center", linespacing=1.6)
    figure.savefig(path, dpi=130, metadata={"Date": None, "Creator": None})


def _draw_panel(axes: Any, panel: dict[str, Any]) -> None:
    bars = panel["bars"]
    widest = max((value for bar in bars for value in bar["values"]), default=1)
    for row, bar in enumerate(bars):
        values, middle = bar["values"], median(bar["values"])
        axes.barh(row, middle, height=0.7, color=THEIRS if bar["is_peer"] else OURS)
        axes.plot(values, [row] * len(values), "o", color=INK, markersize=2.5)
        label = f"{middle:,.0f}" if middle >= 50 else f"{middle:.1f}"
        axes.text(max(values) + widest * 0.025, row, label, va="center")
    axes.set_yticks(range(len(bars)), [bar["title"] for bar in bars], color=INK)
    axes.set(xlim=(0, widest * 1.16), ylim=(len(bars) - 0.4, -0.6), xticks=[])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.spines["left"].set_color(THEIRS)
    times = f": {panel['ratio']:.1f}×" if panel["ratio"] else ""
    axes.set_title(panel["title"] + times, loc="left", fontweight="bold", fontsize=10, pad=15)
    axes.text(0, 1.02, panel["unit"], transform=axes.transAxes, color=FAINT, va="bottom")


if __name__ == "__main__":
    with matplotlib.rc_context(STYLE):
        draw(json.load(sys.stdin), sys.argv[1])

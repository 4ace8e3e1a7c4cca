"""Draws docs/performance.svg from the GPU table of its page: python -m benchmarks.plot."""

import itertools
from pathlib import Path
from typing import NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "docs/performance.md"
PLOT = PAGE.with_suffix(".svg")
HEADER = "| Work | einweave | Floor | Best peer | Its time |"
OURS, THEIRS, BAR = "#0072b2", "#b0b0b0", 0.38


class Row(NamedTuple):
    work: str
    ours: str
    floor: str
    peer: str
    theirs: str


def rows():
    lines = PAGE.read_text("utf-8").replace("**", "").splitlines()
    table = itertools.takewhile(bool, lines[lines.index(HEADER) + 2 :])
    return [Row(*(cell.strip() for cell in line.strip("|").split("|"))) for line in table]


def draw(rows):
    figure = Figure((8, 1 + 0.42 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for shift, colour, bars in (
        (-BAR / 2, OURS, [("einweave", row.ours) for row in rows]),
        (BAR / 2, THEIRS, [(row.peer, row.theirs) for row in rows]),
    ):
        floors = [float(ms) / float(row.floor) for (_, ms), row in zip(bars, rows, strict=True)]
        drawn = axes.barh([i + shift for i in range(len(rows))], floors, BAR, color=colour)
        axes.bar_label(drawn, [f"{name}, {ms} ms" for name, ms in bars], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.4, 1000), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("Time on an H100, in multiples of the hardware's floor")
    axes.set_yticks(range(len(rows)), [row.work for row in rows], fontsize=9)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "einweave"}):
        draw(rows()).savefig(PLOT, metadata={"Date": None, "Creator": None})

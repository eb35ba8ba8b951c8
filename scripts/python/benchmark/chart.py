"""Draws each ratio as a bar."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmark.verdict import Verdict

FASTER, SLOWER = "#2a7ab0", "#d9822b"


def save_chart(path: Path, verdicts: Sequence[Verdict]) -> None:
    bars = [(f"{verdict.name} / {each.rival}", each) for verdict in verdicts for each in verdict.comparisons]
    figure = Figure(figsize=(10, 1 + 0.25 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for place, (_, each) in enumerate(bars):
        axes.barh(place, each.ratio - 1, left=1, height=0.7, color=FASTER if each.ratio >= 1 else SLOWER)
        axes.text(1.01, place, f"{each.ratio:.3g}x", transform=axes.get_yaxis_transform(), va="center")
        if each.target:
            axes.plot(each.target, place, "k|", markersize=12)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(bars)), [label for label, _ in bars])
    axes.set(xscale="log", ylim=(len(bars) - 0.5, -0.5), xlabel="times faster than the rival; | marks the target")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(which="minor", labelbottom=False)
    axes.spines[["top", "right"]].set_visible(False)
    # Text stays text, and equal figures give equal files.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "h5mount"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})

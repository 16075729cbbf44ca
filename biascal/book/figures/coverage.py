"""Simulated coverage."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from biascal.book.figures import WIDTH
from biascal.book.figures.colours import MISS, OURS, RAW
from biascal.plots.style import styled


@styled
def coverage_figure(rows: pd.DataFrame, level: float) -> Figure:
    """Coverage with Wilson limits and, beside it, width. Rows say if their model `conforms`."""
    figure = Figure((WIDTH, 1.1 + 0.22 * len(rows)))
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=[2.2, 1])
    rows = rows.assign(place=range(len(rows)))
    kinds = [(True, OURS, "o", "The model is right"), (False, MISS, "s", "An assumption is broken")]
    for conforms, colour, shape, name in kinds:
        part = rows[rows.conforms == conforms]
        left.hlines(part.place, part.lower, part.upper, colour)
        left.plot(part.coverage, part.place, shape, color=colour, markersize=4, label=name)
        right.barh(part.place, part.present_width, 0.6, color=colour)
    left.axvline(level, color=RAW, linewidth=0.8, linestyle="--")
    left.set_yticks(rows.place, rows.index)
    left.set(xlabel="Samples with all taxa contained", xlim=(-0.03, 1.03), ylim=(len(rows), -1))
    left.xaxis.set_major_formatter(PercentFormatter(1))
    left.grid(axis="y", color="0.92", linewidth=0.6)
    right.set_xlabel("Width, present taxa")
    right.tick_params(left=False)
    figure.legend(loc="outside lower center", ncols=2)
    return figure

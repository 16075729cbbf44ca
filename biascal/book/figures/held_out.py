"""Held-out intervals, and what their containment costs in width."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from biascal.book.figures import WIDTH
from biascal.models.base import Prediction
from biascal.plate.scores import contained, covered
from biascal.plots.style import BLUE, GREY, PALETTE, RED, styled
from biascal.simplex import Array

TITLES = {
    "one-control": "One control",
    "contamination": "Contamination only",
    "dm": "Dirichlet-multinomial",
    "dm-envelope": "Bootstrap envelope",
}


@styled
def intervals_figure(predictions: Mapping[str, Prediction], nominal: Array) -> Figure:
    """Each method's intervals for the taxa that are present, ordered by nominal share."""
    figure = Figure((WIDTH, 6.5))
    column = figure.subplots(len(predictions), sharex=True, sharey=True)
    sample, taxon = np.nonzero(nominal)
    order = np.lexsort((taxon, nominal[sample, taxon].round(9)))
    cells, place = (sample[order], taxon[order]), np.arange(len(order)) + 1
    for axes, (method, result) in zip(column, predictions.items(), strict=True):
        colours = np.where(covered(result, nominal)[cells], BLUE, RED)
        axes.vlines(place, result.lower[cells], result.upper[cells], colours.tolist(), lw=1.3)
        axes.step(place, nominal[cells], where="mid", color="black", linewidth=0.8)
        empty = result.empty[cells[0]]
        axes.plot(place[empty], result.estimate[cells][empty], "x", color=GREY, markersize=3)
        tally = f"{contained(result, nominal).sum()} of {len(nominal)} samples contained"
        axes.set(title=f"{TITLES[method]}: {tally}", ylabel="Share", ylim=(0, 1.03))
    column[-1].set(xlabel="Present taxa of the held-out samples", xlim=(0, len(place) + 1))
    key = [
        Line2D([], [], color="black", linewidth=0.8, label="Nominal"),
        Line2D([], [], color=BLUE, label="Interval holds it"),
        Line2D([], [], color=RED, label="Interval misses it"),
        Line2D([], [], color=GREY, marker="x", linestyle="", label="Estimate with an empty set"),
    ]
    figure.legend(handles=key, loc="outside lower center", ncols=4)
    return figure


@styled
def trade_off_figure(scores: pd.DataFrame, level: float) -> Figure:
    """Containment against width. `scores` has a row for each `method` and `level`."""
    figure = Figure((WIDTH, 3.4))
    axes = figure.subplots()
    axes.axhline(level, color=GREY, linewidth=0.8, linestyle="--")
    for (method, title), colour, shape in zip(TITLES.items(), PALETTE, "os^D", strict=False):
        rows = scores[scores.method == method].sort_values("level")
        width, share, chosen = rows.mean_width, rows.contained / rows.n, rows.level == level
        axes.plot(width, share, ".-", color=colour, linewidth=1, markersize=4)
        axes.plot(width[chosen], share[chosen], shape, color=colour, markersize=7, label=title)
    axes.set(xlabel="Mean interval width", ylabel="Samples with all taxa contained")
    axes.set(xlim=0, ylim=(-0.03, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right")
    return figure

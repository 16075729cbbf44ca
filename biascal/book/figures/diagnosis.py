"""What bias looks like, and how count-only intervals fail."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from biascal.book.diagnosis import PairErrors
from biascal.book.figures import WIDTH, legend_below, taxon_label
from biascal.book.figures.colours import MISS, OURS, RAW, group
from biascal.plots.style import styled
from biascal.simplex import Array


@styled
def agreement_figure(nominal: Array, panels: Mapping[str, Array], taxa: pd.Index) -> Figure:
    """Shares against nominal shares, in one panel for each title."""
    figure = Figure((WIDTH, 4.1))
    row = figure.subplots(1, len(panels), sharey=True)
    nudges = np.linspace(-0.03, 0.03, len(taxa))
    for axes, (title, shares) in zip(row, panels.items(), strict=True):
        axes.axline((0, 0), slope=1, color=RAW, linewidth=0.8)
        for taxon, nudge in enumerate(nudges):
            points = nominal[:, taxon] + nudge, shares[:, taxon]
            axes.plot(*points, markersize=3.5, markeredgewidth=0, alpha=0.8, **group(taxon))
        axes.set(title=title, xlabel="Share in the recipe", xlim=(-0.06, 1.06), ylim=(-0.06, 1.06))
    row[0].set_ylabel("Measured share")
    legend_below(figure, map(taxon_label, taxa))
    return figure


@styled
def failure_figure(samples: pd.Series) -> Figure:
    """The number of samples in each failure class."""
    figure = Figure((WIDTH, 1.9))
    axes = figure.subplots()
    bars = axes.barh(samples.index, samples, color=[OURS, MISS, MISS, MISS], height=0.65)
    axes.bar_label(bars, padding=3)
    axes.invert_yaxis()
    axes.set_xlabel("Targets")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.tick_params(left=False)
    return figure


@styled
def excess_figure(stray_share: Array, pairs: PairErrors) -> Figure:
    """Each sample's stray reads, and each pair's error against its count noise."""
    figure = Figure((WIDTH, 2.9))
    left, right = figure.subplots(1, 2)
    left.bar(np.arange(len(stray_share)) + 1, np.sort(stray_share)[::-1], 0.85, color=MISS)
    left.set(title="Reads in absent taxa", xlabel="Targets, ranked", ylabel="Share of reads")
    left.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))

    outside = np.abs(pairs.error) > 3 * pairs.count_error
    widest = 1.05 * pairs.count_error.max(initial=0.01)
    right.fill_between([0, widest], [0, -3 * widest], [0, 3 * widest], color=RAW, alpha=0.2, lw=0)
    for rows, style, colour in ((~outside, ".", OURS), (outside, "x", MISS)):
        right.plot(pairs.count_error[rows], pairs.error[rows], style, color=colour, markersize=4)
    right.set(title="Pairs of present taxa", xlim=(0, widest))
    right.set(xlabel="Standard error from counting", ylabel="Error in the log ratio")
    return figure

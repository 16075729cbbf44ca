"""Fitted efficiencies, and what the fits leave unexplained."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from biascal.book.figures import WIDTH, legend_below, taxon_label
from biascal.book.figures.colours import RAW, batch, method
from biascal.book.words import METHODS
from biascal.plots.style import label, styled
from biascal.simplex import Array


@styled
def efficiency_figure(
    estimate: Array, lower: Array, upper: Array, taxa: pd.Index, batches: pd.Index
) -> Figure:
    """Efficiencies (batches by taxa) with their intervals, the best detected taxon first."""
    height = 1 + len(taxa) * max(0.3, 0.1 * len(batches))
    figure = Figure((WIDTH, min(height, 9)))
    axes = figure.subplots()
    order = np.log(estimate).mean(axis=0).argsort()
    for place, nudge in enumerate(np.linspace(0.45, -0.45, len(batches) + 2)[1:-1]):
        middle, low, high = (part[place, order] for part in (estimate, lower, upper))
        rows, arms = np.arange(len(taxa)) + nudge, [middle - low, high - middle]
        axes.errorbar(middle, rows, xerr=arms, markersize=3, linewidth=1.2, **batch(place))
    axes.axvline(1, color=RAW, linewidth=0.8, zorder=0)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.set_yticks(range(len(taxa)), [taxon_label(name) for name in taxa[order]])
    axes.set_xlabel("Efficiency, relative to the geometric mean")
    legend_below(figure, (label(f"{batches.name or 'Batch'} {name}") for name in batches), batch)
    return figure


@styled
def residual_figure(panels: Mapping[str, tuple[Array, Array]]) -> Figure:
    """Standardised residuals against expected shares, in one panel for each method."""
    figure = Figure((WIDTH, 2.9))
    row = figure.subplots(1, len(panels), sharey=True)
    for axes, (name, (share, residuals)) in zip(row, panels.items(), strict=True):
        axes.axhspan(-3, 3, color=RAW, alpha=0.2, linewidth=0)
        axes.plot(share, residuals, ".", color=method(name)["color"], markersize=4)
        title = f"{METHODS[name]}: {(np.abs(residuals) > 3).mean():.0%} beyond three"
        axes.set(title=title, xlabel="Expected share of reads", xlim=(0, 1.02))
    row[0].set_ylabel("Standardised residual")
    return figure

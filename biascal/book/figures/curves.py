"""Plain figures of one measured quantity against another."""

from collections.abc import Collection, Mapping

import pandas as pd
from matplotlib.figure import Figure

from biascal.plots.plate import log_axis
from biascal.plots.style import GREY, PALETTE, label, styled

_MARKERS = "osD^vP"


@styled
def curves(
    table: pd.DataFrame,
    x: str,
    panels: Mapping[str, float | None],
    by: str,
    log: Collection[str] = (),
) -> Figure:
    """A panel for each column in `panels`, with its reference line; a colour for each `by`.

    Columns label the axes, and those in `log` get a log scale.
    """
    figure = Figure((6.8, 3.1))
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (y, reference) in zip(row, panels.items(), strict=True):
        if reference is not None:
            axes.axhline(reference, color=GREY, linewidth=0.8, linestyle="--")
        for place, (name, own) in enumerate(table.groupby(by, sort=False)):
            style = _MARKERS[place % len(_MARKERS)] + "-"
            axes.plot(own[x], own[y], style, markersize=4, linewidth=1, label=label(name))
        axes.set(xlabel=x, ylabel=y)
        for which in (which for which, name in (("x", x), ("y", y)) if name in log):
            log_axis(axes, which)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


@styled
def against_truth(table: pd.DataFrame, truth: str, by: str, quantity: str) -> Figure:
    """Estimates and their bounds against the `truth`, on log scales, with a panel for each `by`."""
    groups = table.groupby(by)
    figure = Figure((6.8, 2.8))
    row = figure.subplots(1, len(groups), sharex=True, sharey=True, squeeze=False)[0]
    ends = table[truth].min() / 10, table[truth].max() * 10
    for axes, (name, own), colour in zip(row, groups, PALETTE, strict=False):
        axes.plot(ends, ends, color=GREY, linewidth=0.8)
        axes.vlines(own[truth], own["lower"], own["upper"], color=colour, alpha=0.15)
        axes.plot(own[truth], own["estimate"], "o", markersize=2.5, color=colour)
        axes.set(title=label(f"{by} {name}"), xlabel=f"true {quantity}")
        axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    row[0].set_ylabel("estimate")
    return figure

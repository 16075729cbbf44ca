"""Plain figures of one measured quantity against another."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from biascal.book.figures.colours import GROUPS, MISS, RAW
from biascal.plots.plate import log_axis
from biascal.plots.style import GREY, label, styled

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
    for place, (axes, (name, own)) in enumerate(zip(row, groups, strict=True)):
        axes.plot(ends, ends, color=RAW, linewidth=0.8)
        turn = own.groupby(truth).cumcount()
        across = own[truth] * 1.3 ** (turn / max(turn.max(), 1) - 0.5)
        colours = np.where(own[truth].between(own.lower, own.upper), GROUPS[place], MISS).tolist()
        axes.vlines(across, own["lower"], own["upper"], colours, linewidth=0.5, alpha=0.5)
        axes.scatter(across, own["estimate"], 6, colours, linewidths=0, zorder=2)
        axes.set(title=label(f"{by.capitalize()} {name}"), xlabel=f"Counted {quantity}")
        axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    row[0].set_ylabel(f"Estimated {quantity}")
    return figure

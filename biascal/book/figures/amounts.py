"""Estimated amounts against the counted ones."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from biascal.book.figures.colours import GROUPS, MISS, RAW
from biascal.plots.style import label, styled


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

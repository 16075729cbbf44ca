"""Figures of what bias does to a comparison of groups."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from biascal.plots.plate import MOST_TAXA, log_axis, name_rows, ranges
from biascal.plots.style import BLUE, GREY, ORANGE, RED, styled

_COLOURS = {"survives": BLUE, "uncertain": ORANGE, "falls": RED, "reversed": "black"}


@styled
def fold_changes(shares: pd.DataFrame) -> Figure:
    """The clearest raw fold changes of one comparison, and what calibration makes of them."""
    shown = shares.assign(size=-shares["raw"].abs()).sort_values(["raw_p", "size"]).head(MOST_TAXA)
    shown = shown.sort_values("raw", ascending=False)
    logs = shown.columns.intersection(["raw", "calibrated", "lower", "upper"])
    shown[logs] = np.exp(shown[logs])
    figure = Figure((6.8, 1.3 + 0.2 * len(shown)))
    axes, rows = figure.subplots(), np.arange(len(shown))
    axes.axvline(1, color=GREY, linewidth=0.8)
    for verdict, colour in _COLOURS.items():
        if (own := (shown["verdict"] == verdict).to_numpy()).any():
            ranges(axes, shown[own], "calibrated", rows[own], color=colour, label=verdict)
    axes.plot(shown["raw"], rows, "x", color="black", markersize=4.5, label="as sequenced")
    name_rows(axes, shown["taxon"])
    log_axis(axes)
    axes.set_xlabel("fold change of the share")
    figure.legend(loc="outside lower center", ncols=5)
    return figure

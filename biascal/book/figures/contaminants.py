"""Figures of the chapter on blanks."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from biascal.book.figures.colours import MISS, method
from biascal.book.words import METHODS
from biascal.plots.style import styled


@styled
def series_figure(series: Mapping[str, pd.DataFrame]) -> Figure:
    """A panel for each series: its libraries' `raw` and corrected `error` against their `input`."""
    figure = Figure((6.8, 3.1))
    row = figure.subplots(1, len(series), sharey=True, squeeze=False)[0]
    for axes, (title, table) in zip(row, series.items(), strict=True):
        for name, column in (("raw", "raw"), ("default", "error")):
            style = method(name)
            means = table.groupby("input")[column].mean()
            axes.plot(means, **style | {"marker": "", "linewidth": 1})
            style |= {"linestyle": "", "markersize": 4, "label": METHODS[name]}
            axes.plot(table["input"], table[column], **style)
        missed = table[~table["contained"]]
        ring = {"facecolors": "none", "edgecolors": MISS, "label": "Not contained"}
        axes.scatter(missed["input"], missed["error"], 70, **ring)
        axes.set(title=title, xscale="log", xlabel="Input, as a part of the undiluted mock")
    row[0].set(ylabel="L1 error", ylim=(0, 2.08))
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure

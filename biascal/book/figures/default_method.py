"""Figures of the default method: with more and more mocks, and on every public study."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from biascal.book.figures import WIDTH, colours
from biascal.book.words import METHODS
from biascal.plots.plate import log_axis
from biascal.plots.style import label, styled

_NAMES = METHODS | {"variant": "biascal, priors from the other studies"}


@styled
def planning(table: pd.DataFrame, level: float) -> Figure:
    """`width` and `contained` against the number of `controls`, for each `noise`."""
    figure = Figure((WIDTH, 3))
    left, right = figure.subplots(1, 2)
    right.axhline(100 * level, color=colours.RAW, linewidth=0.8)
    for place, (noise, own) in enumerate(table.groupby("noise")):
        style = colours.step(place) | {"markersize": 4, "linewidth": 1}
        nudged = own["controls"] * 1.04 ** (place - 1)
        left.plot(nudged, 100 * own["width"], label=f"Noise of {noise:.0%}", **style)
        right.plot(nudged, 100 * own["contained"], **style)
    left.set(title="Width", ylabel="% of the community", ylim=(0, 110 * table["width"].max()))
    right.set(title="Containment", ylabel="% of samples")
    right.set_ylim(min(80, 95 * table["contained"].min()), 101)
    for axes in (left, right):
        log_axis(axes, "x")
        axes.set_xlabel("Libraries of one mock")
    figure.legend(loc="outside lower center", ncols=3)
    return figure


@styled
def every_study(table: pd.DataFrame, level: float) -> Figure:
    """A row for each `study` and `design`: each method's `contained`, `width` and `l1`."""
    rows = (table["study"] + ": " + table["design"]).to_numpy()
    names, place = pd.unique(rows), pd.factorize(rows)[0]
    figure = Figure((WIDTH, 0.48 * len(names) + 1.3))
    panels = figure.subplots(1, 3, sharey=True)
    methods = list(pd.unique(table["method"]))
    shown = {
        "contained": "Mocks contained, %",
        "width": "Width, present taxa, %",
        "l1": "Median L1 error",
    }
    for axes, (column, title) in zip(panels, shown.items(), strict=True):
        for row in range(0, len(names), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="0.95", linewidth=0)
        for turn, name in enumerate(methods):
            own, nudge = (
                (table["method"] == name).to_numpy(),
                0.8 * ((turn + 0.5) / len(methods) - 0.5),
            )
            style = colours.method(name) | {"linestyle": "", "markersize": 3.5}
            values = table[column][own] * (1 if column == "l1" else 100)
            axes.plot(values, place[own] + nudge, label=_NAMES[name], clip_on=False, **style)
        axes.set(xlabel=title, xlim=(0, None if column == "l1" else 100))
    panels[0].axvline(100 * level, color=colours.RAW, linewidth=0.8, zorder=1)
    panels[0].set_yticks(
        np.arange(len(names)), [label(name).replace(": ", ":\n") for name in names]
    )
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    figure.legend(*panels[2].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure

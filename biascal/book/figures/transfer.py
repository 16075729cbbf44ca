"""How efficiencies differ between batches, and how protocols differ in bias and noise."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from biascal.book.figures import WIDTH, taxon_label
from biascal.book.figures.colours import PROTOCOLS, RAW, batch, group
from biascal.plots.comparison import fold_axis
from biascal.plots.style import styled


@styled
def departures_figure(charts: Mapping[str, pd.DataFrame]) -> Figure:
    """A panel for each `control_chart`, under the word for its batches, with a row for a taxon."""
    sizes = [chart.taxon.nunique() for chart in charts.values()]
    figure = Figure((WIDTH, 1.3 + 0.27 * sum(sizes)))
    column = figure.subplots(len(charts), height_ratios=sizes)
    for axes, (word, chart) in zip(column, charts.items(), strict=True):
        rows, taxa = pd.factorize(chart.taxon.astype(str), sort=True)
        batches = chart.groupby("batch").indices
        for place, (name, own) in enumerate(batches.items()):
            style = (group if name in PROTOCOLS else batch)(place)
            nudge, folds = (
                0.25 * (place - (len(batches) - 1) / 2),
                np.exp(chart.departure.iloc[own]),
            )
            axes.plot(folds, rows[own] + nudge, **style, ms=3.5, mew=0, label=f"{word} {name}")
        axes.axvline(1, color=RAW, linewidth=0.8, zorder=0)
        axes.set_yticks(range(len(taxa)), map(taxon_label, taxa), style="italic", fontsize=8)
        axes.set(title=f"Between {word.lower()}s", ylim=(len(taxa) - 0.4, -0.6))
        fold_axis(axes, "x")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), handletextpad=0, markerscale=1.6)
    column[-1].set_xlabel("Efficiency, relative to the common one")
    return figure


@styled
def quality_figure(quality: pd.DataFrame) -> Figure:
    """Each protocol's `bias` and `noise`, with their `_lower` and `_upper` limits."""
    figure = Figure((WIDTH, 1.7))
    titles = {"bias": "Bias, which calibration removes", "noise": "Noise, which remains"}
    names, colours = "Protocol " + quality.index, [PROTOCOLS[name] for name in quality.index]
    for axes, (name, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        axes.hlines(names, quality[f"{name}_lower"], quality[f"{name}_upper"], colours)
        axes.scatter(quality[name], names, 24, colours)
        axes.set(
            title=title, xlabel="Standard deviation of logs", xlim=0, ylim=(len(names) - 0.5, -0.5)
        )
    return figure

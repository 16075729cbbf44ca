"""Figures of the chapter on bridging."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from biascal.book.figures import WIDTH
from biascal.book.figures.colours import MISS, OURS, RAW, method
from biascal.plots.comparison import fold_axis
from biascal.plots.style import styled
from biascal.simplex import Array


@styled
def shrinkage_figure(ratio: Array, effect: Array, share: Array) -> Figure:
    """Each taxon's fitted log effect against its mean log ratio; larger points are commoner."""
    figure = Figure((WIDTH * 0.7, 3.6))
    axes = figure.subplots()
    ends = np.exp([effect.min() - 0.3, effect.max() + 0.3])
    axes.plot(ends, ends, color=RAW, linewidth=0.8, label="No shrinkage")
    axes.scatter(np.exp(ratio), np.exp(effect), 4 + 250 * share**0.7, OURS, alpha=0.5, linewidths=0)
    axes.set(xlabel="Ratio between the protocols in the references", ylabel="Fitted effect")
    for which in "xy":
        getattr(axes, f"set_{which}scale")("log")
        fold_axis(axes, which)
    axes.legend(loc="upper left")
    return figure


@styled
def gain_figure(trials: Mapping[str, pd.DataFrame]) -> Figure:
    """The change in L1 distance by number of references: the model's, then two alternatives'."""
    figure = Figure((WIDTH, 3.4))
    axes = figure.subplots()
    axes.axhline(0, color=RAW, linewidth=0.8)
    looks = zip(trials.items(), ("default", "variant", "geometric-mean"), strict=False)
    for place, ((name, table), look) in enumerate(looks):
        means, style = table.groupby("references")["change"].mean(), method(look)
        axes.plot(means.index + 0.1 * place, means, label=name, **style)
        axes.scatter(
            table["references"] + 0.1 * place, table["change"], 7, style["color"], alpha=0.4
        )
        axes.set_xticks(means.index)
    axes.set(xlabel="Reference specimens", ylabel="Change in L1 distance")
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.legend()
    return figure


@styled
def studies_figure(trials: pd.DataFrame) -> Figure:
    """Every choice of references in every study, with one and with two; red where it did harm."""
    figure, names = Figure((WIDTH, 3.8)), pd.Index(trials["study"].unique())
    titles = {1: "One reference", 2: "Two references"}
    for axes, size in zip(figure.subplots(1, 2, sharex=True, sharey=True), titles, strict=True):
        own = trials[trials["references"] == size]
        means = own.groupby("study")["change"].mean()
        colours = np.where(own["change"] > 0, MISS, OURS)
        axes.axvline(0, color=RAW, linewidth=0.8)
        axes.scatter(own["change"], names.get_indexer(own["study"]), 14, colours, alpha=0.5)
        axes.plot(means, names.get_indexer(means.index), "k|", markersize=12)
        axes.set(title=titles[size], xlabel="Change in L1 distance", ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), names)
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    return figure

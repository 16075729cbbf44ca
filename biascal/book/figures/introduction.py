"""The opening picture of what bias does."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.colors import rgb_to_hsv, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from biascal.book.figures import WIDTH, taxon_label
from biascal.book.figures.colours import GROUPS
from biascal.plots.style import styled


@styled
def stacked_shares(panels: Mapping[str, pd.DataFrame]) -> Figure:
    """A panel for each title, with a stacked bar for each row of its table of shares by taxon."""
    figure = Figure((WIDTH, 3.9))
    row = figure.subplots(1, len(panels), sharey=True)
    key = {}
    for axes, (title, shares) in zip(row, panels.items(), strict=True):
        floors = shares.cumsum(axis="columns") - shares
        for taxon, colour in zip(shares, GROUPS, strict=False):
            bars = axes.bar(shares.index, shares[taxon], 0.8, floors[taxon], color=colour)
            _, saturation, value = rgb_to_hsv(to_rgb(colour))
            ink = "black" if value > 0.8 and saturation < 0.47 else "white"
            texts = [f"{share:.0%}" if share >= 0.05 else "" for share in shares[taxon]]
            axes.bar_label(bars, texts, label_type="center", color=ink, fontsize=8)
            key[taxon] = Patch(color=colour, label=taxon_label(taxon))
        axes.set(title=title, ylim=(0, 1))
        axes.tick_params(bottom=False)
    row[0].set_ylabel("Share")
    row[0].yaxis.set_major_formatter(PercentFormatter(1))
    italic = {"style": "italic", "size": 8}
    figure.legend(handles=list(key.values()), loc="outside lower center", ncols=4, prop=italic)
    return figure

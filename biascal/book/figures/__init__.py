"""Figures of the five calibration chapters."""

from collections.abc import Iterable
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from biascal.plots.style import PALETTE, label

WIDTH = 7.2  # inches: a journal's full page
_MARKERS = "osD^v"
_MOST_NAMED = 16


def marker(position: int) -> dict[str, Any]:
    """The colour and shape of a taxon or a batch, the same in every figure."""
    shape = _MARKERS[position // len(PALETTE) % len(_MARKERS)]
    return {"color": PALETTE[position % len(PALETTE)], "marker": shape, "linestyle": ""}


def taxon_label(name: object) -> str:
    """A taxon's name as plot text, with spaces for underscores."""
    return label(str(name).replace("_", " "))


def legend_below(figure: Figure, names: Iterable[str]) -> None:
    """A key to `marker`, unless there are too many names to tell apart."""
    handles = [Line2D([], [], label=name, **marker(at)) for at, name in enumerate(names)]
    if len(handles) <= _MOST_NAMED:
        columns = 4 if max(len(str(handle.get_label())) for handle in handles) < 26 else 3
        figure.legend(handles=handles, loc="outside lower center", ncols=columns, handletextpad=0)

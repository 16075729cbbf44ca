"""Pictures of the derivations."""

from matplotlib.figure import Figure

from biascal.book.figures import WIDTH
from biascal.book.figures.colours import RAW, TRUTH, method
from biascal.book.words import METHODS
from biascal.plots.style import styled
from biascal.simplex import Array


@styled
def drift_figure(log_range: Array, error: Array, grid: Array, bound: Array) -> Figure:
    """L1 errors left by random drifts, under the bound."""
    figure = Figure((WIDTH, 2.8))
    axes = figure.subplots()
    axes.plot(log_range, error, ".", color=RAW, markersize=2, label="Random mixture and drift")
    axes.plot(grid, bound, color=TRUTH, label=r"Bound, $2\tanh(R/4)$")
    axes.set(xlabel="Range $R$ of the log drift", ylabel="L1 error", xlim=0, ylim=0)
    axes.legend(markerscale=3)
    return figure


@styled
def stages_figure(depth: Array, counts_only: Array, two_stage: Array) -> Figure:
    """How the width of an interval falls with depth, with and without the Beta stage."""
    figure = Figure((WIDTH, 2.8))
    axes = figure.subplots()
    for name, width in {"dm": two_stage, "contamination": counts_only}.items():
        axes.loglog(depth, width, **method(name), markersize=4, markevery=3, label=METHODS[name])
    axes.set(xlabel="Reads", ylabel="Mean width of the intervals")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.legend(loc="lower left")
    return figure

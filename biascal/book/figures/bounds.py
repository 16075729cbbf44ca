"""Pictures of the derivations."""

from matplotlib.figure import Figure

from biascal.book.figures import WIDTH
from biascal.plots.style import BLUE, GREY, ORANGE, styled
from biascal.simplex import Array


@styled
def drift_figure(log_range: Array, error: Array, grid: Array, bound: Array) -> Figure:
    """L1 errors left by random drifts, under the bound."""
    figure = Figure((WIDTH, 2.8))
    axes = figure.subplots()
    axes.plot(log_range, error, ".", color=GREY, markersize=2, label="Random mixture and drift")
    axes.plot(grid, bound, color=BLUE, label=r"Bound, $2\tanh(R/4)$")
    axes.set(xlabel="Range $R$ of the log drift", ylabel="L1 error", xlim=0, ylim=0)
    axes.legend(markerscale=3)
    return figure


@styled
def stages_figure(depth: Array, counts_only: Array, two_stage: Array) -> Figure:
    """How the width of an interval falls with depth, with and without the Beta stage."""
    figure = Figure((WIDTH, 2.8))
    axes = figure.subplots()
    axes.loglog(depth, two_stage, color=BLUE, label="Two stages (Dirichlet-multinomial)")
    axes.loglog(depth, counts_only, "--", color=ORANGE, label="Counts only (multinomial)")
    axes.set(xlabel="Reads", ylabel="Mean interval width")
    axes.legend(loc="lower left")
    return figure

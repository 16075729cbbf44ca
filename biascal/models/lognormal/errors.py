"""How far a new library's reads, over their efficiencies, may lie from its true amounts."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from biascal.models.lognormal import priors
from biascal.models.lognormal.counting import count_limits
from biascal.models.lognormal.critical import ErrorLaw
from biascal.models.lognormal.posterior import Posterior
from biascal.models.lognormal.priors import LogNormal
from biascal.simplex import Array

UNSEEN = -1  # the column of the one cell that stands for all unlisted taxa of a library


class RunError(NamedTuple):
    """The log error of a new library in one run.

    Attributes
    ----------
    variance
        Of each member and, last, of any other taxon, apart from its unknown efficiency.
    covariance
        What the members share: the errors of the controls' levels, and the library's factor.
    law
        Of these errors.
    spread
        The s.d. of log efficiencies between taxa.
    """

    variance: Array
    covariance: Array
    law: ErrorLaw
    spread: LogNormal

    def critical(self, miss: Array | float) -> Array:
        """The multiple of its s.d. that an error passes with chance `miss`."""
        return np.asarray(self.law.critical(miss) / np.sqrt(self.law.variance))

    def unmeasured(self, miss: Array | float, df: float = priors.TAIL_DF) -> Array:
        """How far, on the log scale, an unmeasured efficiency may lie to one side.

        The assay can see any taxon that is in the table, so the far tail is only normal.
        """
        scale = self.spread.median * np.sqrt(1 - 2 / priors.TAIL_DF)
        heavy = np.maximum(miss, priors.HEAVY_UNTIL)
        beyond = self.spread.median * (ndtri(heavy / 2) - ndtri(miss / 2))
        return np.asarray(scale * ErrorLaw(df, self.spread.log_sd).critical(heavy) + beyond)


def run_error(posterior: Posterior, run: int) -> RunError:
    r"""Add up the sample's own effects and the error of the fitted efficiencies.

    The sum is taken to be one Student variable with an unknown scale. If its parts have shares
    :math:`s_k` of the variance and scales of log s.d. :math:`\omega_k`, the sum's scale has
    :math:`\omega^2 = \sum s_k^2\omega_k^2`, and its excess kurtosis is :math:`\sum s_k^2` times
    that of a part.
    """
    scales, logs = posterior.scales, posterior.log_efficiency[run]
    noise, estimation = LogNormal(*posterior.run_noise[run]), posterior.variance[run]
    own = scales.mixture.mean_square + noise.mean_square
    shared = posterior.covariance[run] + scales.factor.mean_square * np.outer(logs, logs)

    fitted, of_factor = (np.median(estimation), logs.var()) if len(logs) else (0.0, 0.0)
    parts = np.array(
        [
            scales.mixture.mean_square,
            noise.mean_square,
            scales.factor.mean_square * of_factor,
            fitted,
        ]
    )
    shares = parts / parts.sum()
    # The controls' mixtures have the same unknown scale as the sample's.
    of_mixture = shares[0] + min(shares[0], shares[3])
    of_scales = np.r_[of_mixture, shares[1:3]] * [
        scales.mixture.log_sd,
        noise.log_sd,
        scales.factor.log_sd,
    ]
    law = ErrorLaw(
        4 + (priors.TAIL_DF - 4) / float(shares @ shares), float(np.linalg.norm(of_scales))
    )
    return RunError(own + np.r_[estimation, 0], shared, law, posterior.unmeasured_spread)


@dataclass(frozen=True)
class Cells:
    """Cells of some libraries of one run, sorted by row. Every library has a cell of each member.

    Attributes
    ----------
    member
        The taxon's place among the members, or -1.
    stored
        One more than its place among the cells with reads, or 0.
    invisible
        The controls held the taxon and showed next to none of it.
    reads, least, least_at_once, most
        The library's own reads, and their limits for one cell or all at once.
    psi
        Reads for each molecule.
    relatives
        The part of the reads that is not the mock's own sequences.
    least_total, most_total
        Limits on the library's own reads, as multiples of their estimate.
    """

    row: Array
    column: Array
    member: Array
    stored: Array
    invisible: Array
    efficiency: Array
    reads: Array
    least: Array
    least_at_once: Array
    most: Array
    psi: Array
    relatives: Array
    least_total: Array
    most_total: Array

    def __getitem__(self, chosen: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @property
    def amount(self) -> Array:
        return np.asarray(self.reads / self.efficiency)

    def total(self, values: Array) -> Array:
        """By cell: the sum over its library."""
        return np.asarray(np.bincount(self.row, values)[self.row])

    def others(self, values: Array) -> Array:
        """By cell: the sum over its library's other cells."""
        return np.asarray(np.maximum(self.total(values) - values, 0))

    def variance(self, error: RunError) -> Array:
        """Of each cell's own log error, apart from counting and from an unknown efficiency."""
        relatives = self.relatives * (self.member >= 0) * priors.RELATIVES_SD
        return np.asarray(error.variance[self.member] + relatives**2)

    def ceiling(self, miss: Array | float) -> Array:
        """The most that a poorly detected taxon can hide, being one more of the library's taxa.

        It passes the largest of :math:`K` with chance :math:`1/(K+1)`, and has a Pareto tail.
        """
        largest = np.zeros(self.row.max(initial=-1) + 1)
        np.maximum.at(largest, self.row, self.most / self.efficiency)
        beyond = (self.total(self.reads > 0) + 1) * miss / 2
        return np.asarray(largest[self.row] / np.sqrt(np.minimum(beyond, 1)))


class Limits(NamedTuple):
    """A cell's amount is at least `low` over e^`down`, and at most `high` times e^`up`."""

    low: Array
    down: Array
    high: Array
    up: Array


@np.errstate(divide="ignore", invalid="ignore")
def amount_limits(
    cells: Cells, error: RunError, miss: Array | float, least: Array, above: Array | float = 0.5
) -> Limits:
    """Limits from all that is a cell's own, joined in quadrature on the log scale.

    The part `above` of the chance of a `miss` goes to the upper limit.
    """
    unmeasured, variance = cells.member < 0, cells.variance(error)
    below, miss = 2 * (1 - above) * miss, 2 * above * miss  # each as a two-sided chance
    molecules, most = cells.reads / cells.psi, cells.most / cells.psi
    down = np.log(count_limits(molecules, -ndtri(below / 2))[0] / molecules) ** 2
    down += error.critical(below) ** 2 * variance + np.log(least / cells.reads) ** 2
    down += unmeasured * error.unmeasured(below) ** 2

    start, unit = np.maximum(most, 0.5), cells.psi / cells.efficiency
    noise = error.critical(miss) ** 2 * variance
    up = noise + np.log(count_limits(most, -ndtri(miss / 2))[1] / start) ** 2
    up += unmeasured * error.unmeasured(miss, priors.LOW_TAIL_DF) ** 2
    ceiling = most * unit * np.exp(np.sqrt(noise)) + cells.ceiling(miss)
    upper = np.where(cells.invisible, ceiling, np.fmin(start * unit * np.exp(np.sqrt(up)), ceiling))
    high = np.minimum(np.where(cells.invisible, upper / np.e, start * unit), upper)
    return Limits(
        cells.amount, np.sqrt(np.nan_to_num(down, nan=np.inf)), high, np.log(upper / high)
    )

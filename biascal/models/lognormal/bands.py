r"""Bounds on shares, in closed form.

A taxon's log odds are :math:`\log W_i - \log R_i`, where :math:`W_i` is its own reads over its
efficiency and :math:`R_i` sums the others. Each source of error moves them by some distance, which
may differ between the sides, and independent distances add in quadrature.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from biascal.models.lognormal import priors
from biascal.models.lognormal.counting import count_limits
from biascal.models.lognormal.errors import Cells, RunError, amount_limits
from biascal.simplex import Array


class _Others(NamedTuple):
    """The sum of the other taxa, with squared log distances for one taxon at a time.

    The first pair grows with the taxon's own critical value. The second is common to the library.
    """

    amount: Array
    rise: Array
    fall: Array
    common_rise: Array
    common_fall: Array
    inflation: Array


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def share_bounds(cells: Cells, error: RunError, miss: float, n_taxa: int) -> tuple[Array, Array]:
    """Lower and upper shares (2 by cells): for all `n_taxa` at once, and for one at a time."""
    others = _others(cells, error, miss)

    def bounds(chance: Array | float, least: Array, above: Array | float = 0.5) -> Array:
        own = amount_limits(cells, error, chance, least, above)
        rise, fall = (
            (error.critical(2 * side * chance) / error.critical(miss)) ** 2
            for side in (1 - above, above)
        )
        down = np.sqrt(own.down**2 + rise * others.rise + others.common_rise)
        up = np.sqrt(own.up**2 + fall * others.fall + others.common_fall)
        lower = expit(np.log(own.low / others.amount) - down)
        upper = expit(np.log(own.high / others.amount) + others.inflation + up)
        upper[cells.others(cells.least > 0) == 0] = 1  # all the others may be unwanted reads
        return np.array([np.nan_to_num(lower, nan=0), np.nan_to_num(upper, nan=1)])

    if n_taxa == 1:
        return np.ones((2, len(cells.row))), np.ones((2, len(cells.row)))
    singly = bounds(miss, cells.least)
    # A band is longest on the side of one half, so that end gets most of the chance of a miss.
    share = np.nan_to_num(cells.amount / cells.total(cells.amount))
    above = priors.LONG_SIDE + (1 - 2 * priors.LONG_SIDE) * share
    lower, upper = bounds(_shared_out(cells, error, miss, n_taxa), cells.least_at_once, above)
    return np.array([np.minimum(lower, singly[0]), np.maximum(upper, singly[1])]), singly


def _shared_out(cells: Cells, error: RunError, miss: float, n_taxa: int) -> Array:
    """Each cell's chance of a miss. Abundant taxa make a band's width, so they get most."""
    root = np.sqrt(cells.amount)
    weight = np.nan_to_num(root / cells.total(root)) * (1 - priors.EVEN_MISS)
    weight += priors.EVEN_MISS / n_taxa
    comparisons = np.clip(1 / cells.total(weight**2), 1, n_taxa)
    return np.asarray(
        np.minimum(error.law.each_miss(comparisons, miss) * comparisons * weight, miss)
    )


def _others(cells: Cells, error: RunError, miss: float) -> _Others:
    amount, unit, ceiling = cells.amount, cells.psi / cells.efficiency, cells.ceiling(miss)
    fewest, most = count_limits(cells.reads / cells.psi, -ndtri(miss / 2))
    gain = np.where(cells.invisible, ceiling, np.minimum(most * unit - amount, ceiling))
    gain, loss = (
        np.sqrt(cells.others(gain**2)),
        np.sqrt(cells.others((amount - fewest * unit) ** 2)),
    )
    # Where the others have no reads, their upper limit is measured from a little above zero.
    rest = np.maximum(cells.others(amount), gain / np.e**2)
    loss += rest - cells.others(amount)

    def rise(change: Array) -> Array:
        return np.asarray(np.log1p(change / rest) ** 2)

    def fall(change: Array) -> Array:
        return np.asarray(np.log1p(-np.minimum(change / rest, 1)) ** 2)

    def log_normal_sum(variance: Array) -> tuple[Array, Array]:
        """Fenton and Wilkinson: the variance of the sum's log, and how far errors inflate it."""
        of_sum = np.log1p(cells.others(amount**2 * np.expm1(variance)) / rest**2)
        mean = np.log1p(cells.others(amount * np.expm1(variance / 2)) / rest)
        return of_sum, np.maximum(mean - of_sum / 2, 0)

    noise, inflation = log_normal_sum(cells.variance(error))
    noise = error.critical(miss) ** 2 * (noise + _shared_variance(cells, error.covariance, rest))
    spread = error.spread.median**2
    unmeasured, more_inflation = log_normal_sum(spread * (cells.member < 0))
    unmeasured *= error.unmeasured(miss) ** 2 / spread

    total = cells.total(amount)
    unwanted = cells.others((cells.reads - cells.least) / cells.efficiency)
    subtracted = cells.others((cells.most - cells.reads) / cells.efficiency)
    return _Others(
        rest,
        noise + rise(gain),
        noise + fall(loss),
        unmeasured + rise(np.fmin(subtracted, total * (cells.most_total - 1))),
        unmeasured + fall(np.fmin(unwanted, total * (1 - cells.least_total))),
        inflation + more_inflation,
    )


def _shared_variance(cells: Cells, covariance: Array, rest: Array) -> Array:
    """Of the log odds, to first order, from the errors that members share."""
    is_member, amount = cells.member >= 0, cells.amount
    place = cells.row[is_member], cells.member[is_member]
    weights = np.zeros((cells.row.max(initial=-1) + 1, len(covariance)))
    weights[place] = amount[is_member]
    with_all, own = np.zeros((2, len(amount)))
    with_all[is_member], own[is_member] = (
        (weights @ covariance)[place],
        np.diag(covariance)[place[1]],
    )
    with_others = with_all - amount * own
    of_others = cells.total(amount * with_all) - amount * (with_all + with_others)
    return np.asarray(np.maximum(own - 2 * with_others / rest + of_others / rest**2, 0))

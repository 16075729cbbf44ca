r"""Intervals for shares, in closed form.

The log odds of taxon i are :math:`\log W_i - \log R_i`, where :math:`W_i` is its reads over its
efficiency and :math:`R_i` is the sum of the others. That sum of log-normals is matched to one
log-normal (Fenton and Wilkinson). Counting error and stray reads are skewed, so each side gets
its own distance. Distances add in quadrature, except that of strays: a rare burst seldom meets
extreme noise, so the two add as fourth powers, which is close to taking the larger.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from biascal.models.default.background import Reads
from biascal.models.default.errors import LogError
from biascal.simplex import Array


def share_band(
    reads: Reads, efficiency: Array, errors: list[LogError], criticals: list[Array], z: Array
) -> tuple[Array, Array]:
    """Lower and upper shares; each error has its multipliers, and `z` is that for counting."""
    if reads.seen.shape[1] == 1:
        return np.ones_like(reads.seen), np.ones_like(reads.seen)
    lowest, low, high, highest = reads.limits(z)
    counted = np.where(lowest > 0, lowest + reads.most_stray, 0)
    sources = list(zip(errors, criticals, strict=True))

    # Taxa that may be nothing but strays can vanish together, up to the sample's total.
    doubtful = (lowest == 0) * low
    vanishing = np.minimum(reads.stray_total / (doubtful.sum(axis=1, keepdims=True) + 1e-300), 1)
    remaining = low - vanishing * doubtful

    lower = _side((low, counted, lowest), (high, highest), efficiency, sources, -1)
    # The log of a count's upper limit is concave in z, so quadrature with noise would fall short.
    # Its tangent at z is safe, and has slope z / (limit - count): measure from where that starts.
    own = (np.maximum(high, highest * np.exp(-(z**2) / (highest - high))), highest)
    upper = _side(own, (remaining, counted, lowest), efficiency, sources, 1)
    return lower, upper


def log_odds_error(weights: Array, error: LogError) -> tuple[Array, Array]:
    """The mean shift in each taxon's log sum of others, and the variance of its log odds."""
    members, block = error.members, error.block
    variance = error.variance.copy()
    variance[members] += np.diag(block)
    mean = weights * np.exp(variance / 2)
    others = _others(mean)

    excess = np.expm1(variance)
    moment = mean * excess
    moment[:, members] = mean[:, members] @ np.expm1(block + np.diag(error.variance[members]))
    of_sum = (mean * moment).sum(axis=1, keepdims=True) - mean * (2 * moment - mean * excess)
    of_others = np.log1p(np.maximum(of_sum, 0) / others**2)

    of_odds = variance + of_others
    off_diagonal = block - np.diag(np.diag(block))
    of_odds[:, members] -= 2 * (mean[:, members] @ off_diagonal) / others[:, members]
    shift = np.log(others / _others(weights)) - of_others / 2
    # The shift is proportional to the variance, which is itself estimated.
    return shift, np.maximum(of_odds, 0) + 2 * shift**2 / error.df


def _side(
    own: Sequence[Array],
    rest: Sequence[Array],
    efficiency: Array,
    sources: list[tuple[LogError, Array]],
    sign: int,
) -> Array:
    """One end of the band, from the reads of each taxon and of the others.

    Both come as reads, then their limit by counting, then any further limit by strays.
    """
    weights = rest[0] / efficiency
    others = _others(weights)
    moved = [np.sqrt(_others(((limit - rest[0]) / efficiency) ** 2)) for limit in rest[1:]]
    if sign < 0:  # as for a zero count: others with no reads are measured from a little above
        shortfall = np.maximum(moved[0] / 8 - others, 0)
        others, moved = others + shortfall, [moved[0] - shortfall]
    # A trace of every taxon keeps the moments finite when a sample holds only one.
    traced = weights + 1e-6 * (weights.mean(axis=1, keepdims=True) + 1)

    with np.errstate(divide="ignore", invalid="ignore"):
        centre = np.log(own[0] / (efficiency * others))
        of_own = [np.log(limit / own[0]) ** 2 for limit in own[1:]]
        of_others = [np.log(np.maximum(1 - sign * move / others, 0)) ** 2 for move in moved]
        squares = of_own[0] + of_others[0]
        of_strays = of_own[-1] + of_others[-1] - squares
        for error, critical in sources:
            shift, variance = log_odds_error(traced, error)
            centre += shift  # noise inflates the sum that was seen
            squares += critical**2 * variance
        share = expit(centre + sign * np.sqrt(np.sqrt(squares**2 + of_strays**2)))
    return np.nan_to_num(share, copy=False, nan=max(sign, 0))


def _others(values: Array) -> Array:
    return np.maximum(values.sum(axis=1, keepdims=True) - values, 0)

"""Proved bounds on the mean of a Beta variable of known concentration."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, expit, logit

from biascal.simplex import Array

_OUTWARD = 1e-9  # in log odds; covers the error of `betainc` itself


def beta_mean_interval(
    lower: ArrayLike, upper: ArrayLike, concentration: ArrayLike, tail: float
) -> tuple[Array, Array]:
    r"""Means :math:`\mu` that could have put :math:`Z` between `lower` and `upper`.

    With :math:`Z \sim \mathrm{Beta}(\kappa\mu, \kappa(1-\mu))`, the ends solve
    :math:`\Pr(Z \ge \text{lower}) = \text{tail}` and :math:`\Pr(Z \le \text{upper}) =
    \text{tail}`, rounded outward. An end at zero or one stays there.

    >>> [round(float(end), 3) for end in beta_mean_interval(0.5, 0.5, 100, 0.025)]
    [0.403, 0.597]
    """
    lower, upper, concentration = np.broadcast_arrays(lower, upper, concentration)
    if not (0 < tail < 1 and np.all(concentration > 0)):
        raise ValueError("tail must lie between 0 and 1, and the concentration above 0")
    rest = np.where(lower > 0, np.nextafter(1 - lower, 1), 1)
    low = _lowest_log_odds(lower, rest, concentration, tail)
    high = -_lowest_log_odds(1 - upper, upper, concentration, tail)  # 1 - Z is Beta too
    return expit(low), np.where(upper > 0, np.nextafter(expit(high), 1), 0)


def _lowest_log_odds(point: Array, rest: Array, concentration: Array, tail: float) -> Array:
    """`rest` is one minus `point`, passed separately to keep its precision."""
    from scipy.optimize.elementwise import find_root  # slow to import

    def excess(log_odds: Array, rest: Array, concentration: Array) -> Array:
        above = betainc(concentration * expit(-log_odds), concentration * expit(log_odds), rest)
        return np.log(np.maximum(above, 1e-300) / tail)

    log_odds = np.where(point > 0, np.inf, -np.inf)
    inside = (point > 0) & (point < 1)
    point, rest, concentration = point[inside], rest[inside], concentration[inside]
    bracket = _bracket(point, rest, concentration, tail)
    root = find_root(excess, bracket, args=(rest, concentration), tolerances={"xatol": 1e-10})
    outer = np.where(root.f_x == 0, root.x, root.bracket[0])
    log_odds[inside] = np.where(root.success, outer, bracket[0]) - _OUTWARD
    return log_odds


def _bracket(point: Array, rest: Array, concentration: Array, tail: float) -> tuple[Array, Array]:
    """Markov's inequality, and the Beta's sub-Gaussian tails, confine the root."""
    scale = 2 * (concentration + 1)
    low = np.maximum(tail * point, point - np.sqrt(-np.log(tail) / scale))
    high_rest = np.maximum((1 - tail) * rest, rest - np.sqrt(-np.log1p(-tail) / scale))
    return logit(low), -logit(high_rest)

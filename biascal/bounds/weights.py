"""From bounds on unnormalised weights to bounds on proportions."""

import numpy as np
from numpy.typing import ArrayLike

from biascal.simplex import Array


def normalised_bounds(lower: ArrayLike, upper: ArrayLike) -> tuple[Array, Array]:
    r"""The range of :math:`w_i / \sum_j w_j` over a box of weights, rounded outward.

    A share is smallest when its own weight is lowest and all others are highest. Upper weights
    may be infinite. A taxon whose rivals all have no weight, as a single taxon, gets [1, 1].

    >>> [end.round(3).tolist() for end in normalised_bounds([1, 1], [3, np.inf])]
    [[0.0, 0.25], [0.75, 1.0]]
    """
    lower, upper = np.broadcast_arrays(np.asarray(lower, float), np.asarray(upper, float))
    most_rivals, least_rivals = sum_of_others(upper), sum_of_others(lower)
    rounding = 2 * (lower.shape[-1] + 4) * np.finfo(float).eps
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        low = (1 - rounding) / (1 + most_rivals / lower)
        high = (1 + rounding) / (1 + least_rivals / upper)
    alone = most_rivals == 0
    low = np.where(alone, 1.0, low)
    high = np.where(upper == 0, 0.0, np.minimum(high, 1))
    return low, np.where(alone, 1.0, high)


def misses_simplex(lower: Array, upper: Array) -> Array:
    """Whether no composition lies in a box, so that the confidence set is empty.

    >>> bool(misses_simplex(np.array([0.6, 0.6]), np.array([0.9, 0.9])))
    True
    """
    rounding = lower.shape[-1] * np.finfo(float).eps
    too_much, too_little = lower.sum(axis=-1) > 1 + rounding, upper.sum(axis=-1) < 1 - rounding
    return (lower > upper).any(axis=-1) | too_much | too_little


def sum_of_others(weights: Array) -> Array:
    """Each taxon's rivals, summed without the subtraction that loses small or infinite terms.

    >>> sum_of_others(np.array([1, 2, np.inf])).tolist()
    [inf, inf, 3.0]
    """
    others = np.zeros(weights.shape)
    others[..., 1:] += np.cumsum(weights[..., :-1], axis=-1)
    others[..., :-1] += np.cumsum(weights[..., :0:-1], axis=-1)[..., ::-1]
    return others

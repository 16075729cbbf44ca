"""Critical values for many comparisons at once, and limits for a count."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erf, ndtri

from biascal.simplex import Array, closure

_LOG_SCALE = np.linspace(-14, 7, 421)


def normal_critical(comparisons: ArrayLike, level: float) -> Array:
    """Šidák's z: every one of the `comparisons` normal errors lies within it, at `level`.

    >>> round(float(normal_critical(1, 0.95)), 2)
    1.96
    """
    return ndtri((1 + level ** (1 / np.asarray(comparisons))) / 2)


@lru_cache(maxsize=4096)
def student_critical(comparisons: float, df: float, level: float) -> float:
    """The studentised maximum modulus: Šidák's z when all errors share one estimated scale.

    >>> round(student_critical(1, 4, 0.95), 2)
    2.78
    """
    log_scale = _LOG_SCALE / np.sqrt(2 * df)
    scale = np.exp(log_scale)
    weight = closure(np.exp(df * (log_scale - (scale**2 - 1) / 2)))
    candidates = np.geomspace(1e-3, 1e3, 33)
    for _ in range(3):
        held = erf(np.outer(candidates, scale) / np.sqrt(2)) ** comparisons @ weight
        first = np.clip(np.searchsorted(held, level), 1, len(candidates) - 1)
        candidates = np.linspace(candidates[first - 1], candidates[first], 33)
    return float(candidates[-1])


def count_limits(counts: Array, z: ArrayLike) -> tuple[Array, Array]:
    """Lower and upper limits for Poisson means, by Wilson and Hilferty's cube root.

    >>> np.round(count_limits(np.array([0.0, 10.0]), 1.96), 1).tolist()
    [[0.0, 4.8], [3.7, 18.4]]
    """

    def gamma_quantile(shape: Array, deviate: Array) -> Array:
        step = 1 / (3 * np.sqrt(shape))
        root = np.maximum(1 + step * (deviate - step), 0)
        return shape * root * root * root

    z = np.asarray(z)
    return gamma_quantile(np.maximum(counts, 1e-9), -z), gamma_quantile(counts + 1, z)

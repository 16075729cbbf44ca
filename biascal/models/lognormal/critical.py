"""Critical values for errors that are heavy-tailed and share an unknown scale."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.typing import ArrayLike
from scipy.special import stdtr

from biascal.simplex import Array, closure

_LOG_CRITICAL = np.linspace(-6, 7, 196)
_LOG_COMPARISONS = np.linspace(0, 14, 29)
_NODES, _WEIGHTS = hermegauss(15)[0], closure(hermegauss(15)[1])


class ErrorLaw(NamedTuple):
    """Errors :math:`S t_i`: independent Student variables times one log-normal of median one."""

    df: float
    log_sd: float

    @property
    def variance(self) -> float:
        return float(np.exp(2 * self.log_sd**2) / (1 - 2 / self.df))

    def critical(self, miss: ArrayLike) -> Array:
        """The size that one error passes with chance `miss`.

        >>> round(float(ErrorLaw(4, 0).critical(0.05)), 2)
        2.78
        """
        return np.exp(np.interp(-np.log(miss), -_log_misses(self)[0], _LOG_CRITICAL))

    def each_miss(self, comparisons: ArrayLike, miss: float) -> Array:
        """The chance for each of so many errors, at which any of them misses with chance `miss`.

        It is Šidák's rule given the scale, averaged over the scale.

        >>> round(float(ErrorLaw(4, 0).each_miss(10, 0.05)), 4)
        0.0051
        """
        misses = _log_misses(self)
        each = [np.interp(-np.log(miss), -joint, misses[0]) for joint in misses]
        return np.exp(np.interp(np.log(comparisons), _LOG_COMPARISONS, each))


@lru_cache(maxsize=256)
def _log_misses(law: ErrorLaw) -> Array:
    """Numbers of comparisons by critical values."""
    single = 2 * stdtr(law.df, -np.exp(_LOG_CRITICAL[:, None] - law.log_sd * _NODES))
    joint = -np.expm1(np.multiply.outer(np.exp(_LOG_COMPARISONS), np.log1p(-single)))
    return np.log(joint @ _WEIGHTS + 1e-300)

"""How far unwanted reads scatter around their expectation: a log-logistic law.

Its tail is a power law, so that a rare burst of a hundred times the usual is not a surprise.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from biascal.models.default import priors
from biascal.simplex import Array

_LOG_MEDIAN = np.linspace(-8, 6, 57)
_LOG_RATIO = np.linspace(-16, 16, 129)


@dataclass(frozen=True)
class Bursts:
    """The chance that seen / expected exceeds each of `log_ratio`, on the log scale."""

    log_ratio: Array
    exceedance: Array

    def exceeded(self, chance: float) -> float:
        """The ratio of seen to expected that is exceeded with this chance."""
        logs = -np.log(np.maximum(self.exceedance, 1e-300))
        return float(np.exp(np.interp(-np.log(chance), logs, self.log_ratio)))


def fit_bursts(seen: Array, expected: Array) -> Bursts:
    """The predictive law from cells that hold only unwanted reads; the prior if there are none."""
    # Most cells are zeros with much the same expectation, so like cells are counted together.
    cells, repeats = np.unique(seen.round() + 1j * np.log(expected).round(1), return_counts=True)
    reads, log_median = cells.real, cells.imag + _LOG_MEDIAN[:, None]
    log_likelihood = np.empty((len(priors.TAIL_SCALES), len(_LOG_MEDIAN)))
    for row, scale in enumerate(priors.TAIL_SCALES):
        at_least = expit((log_median - np.log(np.maximum(reads - 0.5, 1e-300))) / scale)
        more = expit((log_median - np.log(reads + 0.5)) / scale)
        log_likelihood[row] = np.log(np.maximum(at_least - more, 1e-300)) @ repeats
    weight = softmax(log_likelihood - (_LOG_MEDIAN / priors.STRAY_SHARE_LOG_SD) ** 2 / 2)
    gap = _LOG_MEDIAN - _LOG_RATIO[:, None, None]
    return Bursts(_LOG_RATIO, (weight * expit(gap / priors.TAIL_SCALES[:, None])).sum(axis=(1, 2)))

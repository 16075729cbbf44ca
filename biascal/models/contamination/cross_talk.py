"""Cross-talk: a few reads from the plate's other libraries, at a rate that ignores biomass.

A library of N reads expects N x rate x (pool + 1/J)/2 of them in a taxon, where `pool` is the
plate's mean composition over J taxa. What it gets is log-logistic about that, so that a rare burst
of a hundred times the usual is no surprise. The mocks' absent taxa measure the rate and the bursts.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, softmax

from biascal.models.contamination import priors
from biascal.models.libraries import Libraries
from biascal.simplex import Array

_LOG_MEDIANS = np.log(priors.CROSS_TALK[0]) + np.linspace(-8, 6, 57)
_SCALES = np.geomspace(0.25, 2, 7)[:, None]


@dataclass(frozen=True)
class CrossTalk:
    """The plate's cross-talk.

    Attributes
    ----------
    rate
        By batch, and last for a new one: the share of a mock that came from other libraries.
        NaN where no mock lacks a taxon of the plate.
    pool
        By taxon: its mean share of the plate's libraries.
    log_rates, exceedance
        The predictive law: the chance that the rate in one cell exceeds each of these values.
    """

    rate: Array
    pool: Array
    log_rates: Array
    exceedance: Array

    def expected(self, libraries: Libraries) -> Array:
        """By cell: the reads that an estimate subtracts. None unless the mocks measured some."""
        rate = np.where(self.rate < priors.MOST_CROSS_TALK, self.rate, 0)
        rate = np.minimum(rate, self._exceeded(0.5))[libraries.batch]
        return np.asarray((libraries.depth * rate)[libraries.row] * self.pool[libraries.column])

    def limit(self, libraries: Libraries, chance: Array) -> Array:
        """By cell: the mean reads that cross-talk exceeds with the cell's `chance`."""
        worse = np.fmax(self.rate / (self.rate[-1] + priors.CROSS_TALK[0]), 1)[libraries.batch]
        share = (
            self._exceeded(chance) * worse[libraries.row] * _sources(self.pool)[libraries.column]
        )
        return np.asarray(
            np.minimum(share, priors.MOST_CROSS_TALK) * libraries.depth[libraries.row]
        )

    def for_taxa(self, index: Array) -> Self:
        """The same for another table; `index` is each taxon's old column, or -1 if it is new."""
        return replace(self, pool=np.append(self.pool, 0)[index])

    def _exceeded(self, chance: Array | float) -> Array:
        return np.exp(np.interp(-np.log(chance), -np.log(self.exceedance), self.log_rates))


def fit_cross_talk(mocks: Libraries, absent: Array, pool: Array, n_batches: int) -> CrossTalk:
    """Learn from the `absent` cells (mocks by taxa); with none, the prior is returned."""
    seen, depth = mocks.reads.toarray() * absent, mocks.depth[:, None]
    exposure = (depth * absent) @ pool
    of_mock = np.minimum(seen.sum(axis=1) / np.maximum(exposure, 1), 1)
    # A mock can measure the rate if it would get a read at the usual one.
    telling = exposure * priors.CROSS_TALK[0] >= 1
    groups = [telling & (mocks.batch == batch) for batch in range(n_batches)] + [telling]
    rate = np.array([np.median(of_mock[rows]) if rows.any() else np.nan for rows in groups])

    # Most cells are zeros with much the same exposure, so like cells are counted together.
    resolved = np.minimum(depth, 1 / priors.DETECTION)
    log_exposure = np.log((resolved * _sources(pool))[absent])
    binned = np.exp(np.log1p((seen * resolved / depth)[absent].round()).round(1)).round() - 1
    cells, repeats = np.unique(binned + 0.25j * (4 * log_exposure).round(), return_counts=True)
    centre, scales = cells.imag + _LOG_MEDIANS[:, None], _SCALES[:, :, None]
    at_least = expit((centre - np.log(np.maximum(cells.real - 0.5, 1e-300))) / scales)
    more = expit((centre - np.log(cells.real + 0.5)) / scales)
    log_likelihood = np.log(np.maximum(at_least - more, 1e-300)) @ repeats
    log_prior = _log_normal(_LOG_MEDIANS, *priors.CROSS_TALK)
    weight = softmax(log_likelihood + log_prior + _log_normal(np.log(_SCALES), *priors.BURSTS))
    log_rates = np.linspace(-20, 10, 61)
    exceeds = expit((_LOG_MEDIANS - log_rates[:, None, None]) / _SCALES)
    return CrossTalk(rate, pool, log_rates, (weight * exceeds).sum(axis=(1, 2)))


def _sources(pool: Array) -> Array:
    return (pool + 1 / len(pool)) / 2


def _log_normal(logs: Array, median: float, sd: float) -> Array:
    return -(((logs - np.log(median)) / sd) ** 2) / 2

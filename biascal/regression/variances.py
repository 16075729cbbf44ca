"""One variance for each taxon, moderated by what the other taxa show (empirical Bayes)."""

import numpy as np
from scipy.optimize import minimize

from biascal.regression.solution import Noise
from biascal.simplex import Array

_RANGE = 1e-6, 25.0
_TAXA_FOR_PRIOR = 1500  # evenly spread in abundance, they fix its three numbers
_GRID = np.linspace(0, 1, 40)
# The log variances are normal about a line in log abundance. These are the means and standard
# deviations of weak priors on the line's height and slope, and on the log of the spread about it.
_PRIOR_MEAN = np.array([np.log(0.1), 0.0, np.log(0.7)])
_PRIOR_SD = np.array([2.5, 0.3, 0.6])


class Moderator:
    """Updates one variance component from the pieces of its restricted likelihood."""

    def __init__(self, log_abundance: Array) -> None:
        self._abundance = log_abundance
        self._prior = _PRIOR_MEAN

    def update(self, variance: Array, observed: Array, expected: Array, curvature: Array) -> Noise:
        """The score for a taxon's variance is (observed - expected) / 2, its information half of
        `curvature`. That is the likelihood of a chi-square whose scale is the variance plus a
        part that is known, such as counting noise; it is combined with the prior on a grid.
        """
        informed = (expected > 1e-6 / variance.max()) & (curvature > 0)
        expected, curvature = (
            np.where(informed, expected, 1e-9),
            np.where(informed, curvature, 1e-9),
        )
        df = expected**2 / curvature
        known = np.maximum(expected / curvature - variance, 0)[:, None]
        square = np.where(informed, observed / curvature, 1.0)[:, None]

        span = np.exp(np.minimum(5 * np.sqrt(2 / df) + 10 / df, 40))[:, None]
        low = np.log(np.clip(square / span - known, _RANGE[0], _RANGE[1] / 2))
        high = np.log(np.clip(np.maximum(square, known) * span - known, 2 * _RANGE[0], _RANGE[1]))
        grid = low + (high - low) * _GRID
        total = np.exp(grid) + known
        likelihood = -df[:, None] / 2 * (np.log(total) + square / total)

        abundance = self._abundance - np.average(self._abundance, weights=df)
        bounds = [(np.log(_RANGE[0]) + 2, 2.0), (-2, 2), (np.log(0.25), 1.0)]
        taxa = np.flatnonzero(informed)[np.argsort(abundance[informed], kind="stable")]
        taxa = taxa[:: len(taxa) // _TAXA_FOR_PRIOR + 1]
        arguments = grid[taxa], likelihood[taxa], abundance[taxa]
        self._prior = minimize(_loss, self._prior, arguments, jac=True, bounds=bounds).x
        posterior = _posterior(self._prior, grid, likelihood, abundance)[0]

        precision = (posterior / total).sum(axis=1)
        uncertainty = (posterior * (1 / total - precision[:, None]) ** 2).sum(axis=1)
        # Uncertainty about the prior's own height is shared by all taxa.
        relative = uncertainty / precision**2 / 2 + 1 / max(df.sum(), 0.5)
        return Noise(np.clip(1 / precision - known[:, 0], *_RANGE), 1 / relative)


def _posterior(
    prior: Array, grid: Array, likelihood: Array, abundance: Array
) -> tuple[Array, Array, Array]:
    distance = (grid - (prior[0] + prior[1] * abundance)[:, None]) / np.exp(prior[2])
    logs = likelihood - distance**2 / 2
    top = logs.max(axis=1, keepdims=True)
    mass = np.exp(logs - top)
    evidence = mass.sum(axis=1, keepdims=True)
    return mass / evidence, distance, top + np.log(evidence) - prior[2]


def _loss(prior: Array, grid: Array, likelihood: Array, abundance: Array) -> tuple[float, Array]:
    posterior, distance, evidence = _posterior(prior, grid, likelihood, abundance)
    pull = (posterior * distance).sum(axis=1) / np.exp(prior[2])
    gradient = np.array([pull.sum(), pull @ abundance, (posterior * distance**2).sum() - len(pull)])
    away = (prior - _PRIOR_MEAN) / _PRIOR_SD
    return away @ away / 2 - evidence.sum(), away / _PRIOR_SD - gradient

"""Each taxon's law of log sizes across the libraries, and how well that law fits."""

from typing import NamedTuple

import numpy as np

from biascal.models.contamination import priors
from biascal.models.contamination.reagents import Law, normal_density
from biascal.models.libraries import Libraries
from biascal.simplex import Array

_EM_STEPS = 3


class Sizes(NamedTuple):
    """By taxon, but for `regular`: each cell's chance of being no exception.

    `error` is the variance of the `mean`.
    """

    log_likelihood: Array
    mean: Array
    error: Array
    variance: Array
    regular: Array


class OwnTaxa(NamedTuple):
    """The specimens' own taxa.

    Attributes
    ----------
    log_intensity, law
        By taxon: the log of the expected number of own taxa that are seen just so, and its law if
        it is one.
    number
        How many there are.
    """

    log_intensity: Array
    law: Law
    number: float


def fit_sizes(plate: Libraries, logs: Array, noise: Array, weight: Array, scatter: float) -> Sizes:
    """Each taxon's normal law for its cells' `logs`, with exceptions, by a few steps of EM.

    The likelihood is integrated over the law's mean and variance, by Laplace's approximation. It
    is tempered, because specimens come in kinds and so are not independent.
    """
    usual, df, rare = scatter**2, priors.PRIOR_WEIGHT, priors.EXCEPTION
    column, total = plate.column, plate.sum_columns
    seen = total(weight)
    variance, regular = np.full(plate.n_taxa, usual), np.ones(len(logs))
    for _ in range(_EM_STEPS):
        signal = variance[column] / (variance[column] + noise)
        worth = weight * regular * signal
        n = total(worth) + 1e-6
        mean, error = total(worth * logs) / n, variance / n
        residual, worth = logs - mean[column], worth * signal
        squares = np.maximum(total(worth * (residual**2 - noise)), 0)
        variance = (squares + df * usual) / (np.maximum(total(worth) - 1, 0) + df)
        by_law = (1 - rare) * normal_density(residual, variance[column] + noise)
        density = by_law + rare / priors.LOG_RANGE
        regular = by_law / density
    tempering = np.minimum(priors.MOST_INDEPENDENT / np.maximum(seen, 1), 1)
    ratio = usual / variance
    penalty = df * (ratio - 1 - np.log(ratio))
    penalty -= np.minimum(seen, 1) * np.log(2 * np.pi * error / tempering)
    log_likelihood = tempering * total(weight * np.log(density)) - penalty / 2
    return Sizes(log_likelihood, mean, error, variance, regular)


def own_taxa(sizes: Sizes, seen: Array, chance: Array, n_libraries: int) -> OwnTaxa:
    """Learn from taxa that are `seen` about equally often, each weighted by its `chance`."""
    kind = np.log2(np.maximum(seen, 1) + 0.5).astype(int)
    present, (median, sd), df = np.minimum(seen, 1), priors.OWN_SIZE, priors.PRIOR_WEIGHT

    def total(values: Array | float) -> Array:
        return np.asarray(np.bincount(kind, present * chance * values)[kind])

    alike = total(1) + 1
    usual = (total(sizes.mean) + np.log(median)) / alike
    spread = (total((sizes.mean - usual) ** 2) + df * sd**2) / (alike + df - 1)
    each_count = alike / np.minimum(2.0**kind, n_libraries + 1 - 2.0**kind).clip(1)
    intensity = each_count * normal_density(sizes.mean - usual, spread + sizes.error)
    gain = spread / (spread + sizes.error)
    mean, variance = usual + gain * (sizes.mean - usual), sizes.variance + gain * sizes.error
    return OwnTaxa(
        present * np.log(intensity + 1e-300),
        Law(seen / (n_libraries + 1), mean, variance),
        present @ chance + kind.max(initial=0) + 1,
    )

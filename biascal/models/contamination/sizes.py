"""Each taxon's law of log sizes across the libraries, and how well that law fits."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from biascal.models.contamination import priors
from biascal.models.contamination.reagents import Law, normal_density, size_density, tail_power
from biascal.simplex import Array

_EM_STEPS = 3


@dataclass(frozen=True)
class Weighted:
    """Some cells: each one's taxon, and its worth as evidence."""

    column: Array
    weight: Array
    n_taxa: int

    def __getitem__(self, cells: Array) -> Self:
        return type(self)(self.column[cells], self.weight[cells], self.n_taxa)

    def total(self, values: Array | float) -> Array:
        """By taxon: the weighted sum of values by cell."""
        return np.bincount(self.column, self.weight * values, self.n_taxa)

    @cached_property
    def seen(self) -> Array:
        return self.total(1)

    @cached_property
    def tempering(self) -> Array:
        """By taxon: the power of its likelihood, as specimens of a kind are not independent."""
        return np.minimum(priors.MOST_INDEPENDENT / np.maximum(self.seen, 1), 1)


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


def fit_sizes(
    cells: Weighted, logs: Array, noise: Array, reagent: bool = False, slope: Array | float = 1
) -> Sizes:
    """Each taxon's law for its cells' `logs`, with exceptions, by a few steps of EM.

    The likelihood is integrated over the law's mean and variance, by Laplace's approximation. It is
    a density in `logs` times their `slope`.
    """
    usual, df, rare = priors.SCATTER**2, priors.PRIOR_WEIGHT, priors.EXCEPTION
    column, total = cells.column, cells.total
    variance, regular = np.full(cells.n_taxa, usual), np.ones(len(logs))
    for step in range(_EM_STEPS):
        signal = variance[column] / (variance[column] + noise)
        worth = regular * signal
        n = total(worth) + 1e-6
        mean, error = total(worth * logs) / n, variance / n
        residual, worth = logs - mean[column], worth * signal
        if step or not reagent:  # a reagent's exceptions are found first, or they would hide
            squares = np.maximum(total(worth * (residual**2 - noise)), 0)
            variance = (squares + df * usual) / (np.maximum(total(worth) - 1, 0) + df)
        spread = variance[column] + noise
        if reagent:
            by_law = size_density(residual, spread, tail_power(variance[column], noise))
        else:
            by_law = normal_density(residual, spread)
        by_law *= (1 - rare) / slope
        density = by_law + rare / priors.LOG_RANGE
        regular = by_law / density
        if reagent:
            # Odd cells that are many, and no larger than the level allows, are bursts of its own.
            odd = (1 - regular) * (logs < 1)
            regular += (
                odd * np.maximum(1 - (1 + rare * cells.seen) / (total(odd) + 1e-9), 0)[column]
            )
    ratio = usual / variance
    penalty = df * (ratio - 1 - np.log(ratio))
    penalty -= np.minimum(cells.seen, 1) * np.log(2 * np.pi * error / cells.tempering)
    log_likelihood = cells.tempering * total(np.log(density)) - penalty / 2
    return Sizes(log_likelihood, mean, error, variance, regular)


def fit_beside(cells: Weighted, logs: Array, noise: Array, reagent: Law, mean: Array) -> Sizes:
    """`fit_sizes` for the own part of cells that also hold a `reagent`, whose law is by cell.

    The log of their sum is made linear in the log of the own part, starting from its `mean`.
    """
    expected = reagent.prevalence * np.exp(reagent.log_mean)
    for _ in range(_EM_STEPS):
        own = np.exp(mean)[cells.column]
        part = np.maximum(own / (own + expected), priors.LEAKED[0])
        linear = np.log(own) + (logs - np.log(own + expected)) / part
        blur = noise + (1 - part) ** 2 * (reagent.log_variance - np.log(reagent.prevalence))
        sizes = fit_sizes(cells, linear, blur / part**2, slope=part)
        mean = np.maximum(sizes.mean, mean - 1)
    return sizes._replace(mean=mean)


def own_taxa(sizes: Sizes, seen: Array, chance: Array, n_libraries: int) -> OwnTaxa:
    """Learn from taxa that are `seen` about equally often, each weighted by its `chance`."""
    # The kinds double in width from either end: taxa that are seen once, and those never missed.
    missed = n_libraries + 1 - seen
    step = np.log2(np.minimum(seen, missed).clip(1) + 0.5).astype(int)
    kind = 2 * step + (missed < seen)
    present, (median, sd), df = np.minimum(seen, 1), priors.OWN_SIZE, priors.PRIOR_WEIGHT

    def total(values: Array | float) -> Array:
        return np.asarray(np.bincount(kind, present * chance * values)[kind])

    alike = total(1) + 1
    usual = (total(sizes.mean) + np.log(median)) / alike
    spread = (total((sizes.mean - usual) ** 2) + df * sd**2) / (alike + df - 1)
    each_count = alike / np.minimum(2.0**step, n_libraries / 2 + 1 - 2.0**step).clip(1)
    intensity = each_count * normal_density(sizes.mean - usual, spread + sizes.error)
    gain = spread / (spread + sizes.error)
    mean, variance = usual + gain * (sizes.mean - usual), sizes.variance + gain * sizes.error
    return OwnTaxa(
        present * np.log(intensity + 1e-300),
        Law(seen / (n_libraries + 1), mean, variance),
        present @ chance + step.max(initial=0) + 1,
    )

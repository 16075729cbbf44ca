"""Which taxa are reagents? The controls give the prior odds, and the samples the likelihood.

A reagent's share follows each library's level; the share of a specimen's own taxon does not. The
levels come from the reagents, so the two are fitted in turn until they settle.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from biascal.models.contamination import priors
from biascal.models.contamination.controls import InControls
from biascal.models.contamination.dilution import fit_dilution
from biascal.models.contamination.reagents import (
    Law,
    Reagents,
    choose_markers,
    detection,
    normal_density,
)
from biascal.models.libraries import Libraries
from biascal.simplex import Array

_MOST_STEPS, _TOLERANCE, _EM_STEPS = 20, 2e-3, 3
_LOG_SIZES = np.linspace(-15, 3, 19)


class Classes(NamedTuple):
    """By taxon: the chance of being nothing but a reagent, and the samples' evidence for that."""

    reagents: Reagents
    chance: Array
    log_bayes_factor: Array
    converged: bool = False


class _Sizes(NamedTuple):
    """By taxon, but for `regular`: each cell's chance of being no exception."""

    log_evidence: Array
    mean: Array
    variance: Array
    exceptions: Array
    regular: Array


def first_guess(plate: Libraries, controls: InControls) -> Classes:
    """Take every taxon that the controls hold in excess for a reagent, but for the mock's own."""
    chance, size = controls.found * ~controls.sources.members, controls.size
    dilution = fit_dilution(plate.sum_rows(plate.shares * chance[plate.column]), plate.biomass)
    law = size._replace(log_variance=size.log_variance + priors.SCATTER**2)
    taxa, marker = np.arange(plate.n_taxa), choose_markers(chance, law)
    return Classes(Reagents(taxa, marker, law, law, controls.novel, dilution), chance, 0 * chance)


def settle(plate: Libraries, weight: Array, controls: InControls, classes: Classes) -> Classes:
    """Repeat `classify` until under 0.2% of the plate's reads change their class."""
    for _ in range(_MOST_STEPS):
        before, classes = classes.chance, classify(plate, weight, controls, classes)
        if np.abs(classes.chance - before) @ plate.mean_shares < _TOLERANCE:
            return classes._replace(converged=True)
    return classes


def classify(plate: Libraries, weight: Array, controls: InControls, classes: Classes) -> Classes:
    """One round: the levels, each taxon's two laws and the odds between them, then the dilution.

    `weight` is each cell's worth as evidence.
    """
    row, column, size, old = plate.row, plate.column, controls.size, classes.reagents
    logs, counting, seen = np.log(plate.shares), 1 / plate.reads.data, plate.sum_columns(weight)
    level, by_others = old.levels(plate)
    noise = counting + by_others.variance
    reagent = _fit_sizes(plate, logs - by_others.mean, noise, weight, size)

    # Bursts can mislead the markers' consensus, so a taxon may follow their plain total instead.
    held = plate.shares * (classes.chance * controls.found)[column]
    total = plate.sum_rows(held)[row] + priors.EXCEPTION * np.exp(by_others.mean)
    total -= np.maximum(held - np.exp(by_others.mean + old.reagent.log_mean[column]), 0)
    of_total = _fit_sizes(plate, logs - np.log(total), noise, weight, size)

    # Taxa that are seen about equally often are alike in size, and in their chances.
    apart = controls.sources.are_blanks
    times = seen + controls.times * apart
    kind = np.log2(np.maximum(times, 1) + 0.5).astype(int)
    of_specimen = logs - old.dilution.log_own_share(plate.biomass)[row]
    means = plate.sum_columns(weight * of_specimen) / (seen + 1e-12)
    real, (median, sd) = np.minimum(seen, 1) * (1 - classes.chance), priors.OWN_SIZE
    usual = (np.bincount(kind, real * means) + np.log(median)) / (np.bincount(kind, real) + 1)
    own = _fit_sizes(plate, of_specimen, counting, weight, Law(seen, usual[kind], sd**2))

    detected = detection(_LOG_SIZES[:, None] + level.mean + np.log(plate.depth))
    factor = np.maximum(reagent.log_evidence, of_total.log_evidence) - own.log_evidence
    factor -= (1 - controls.found) * _confined(plate, weight, level.mean, detected, reagent.mean)
    n_libraries = np.interp(controls.novel.log_mean, _LOG_SIZES, detected.sum(axis=1))
    chance = expit(logit(controls.reagent_only(classes.chance, times, kind, n_libraries)) + factor)

    # A real taxon is a reagent as well to the extent that the blanks show.
    present = plate.sum_columns(weight * reagent.regular)
    chances = np.maximum(np.interp(reagent.mean, _LOG_SIZES, detected.sum(axis=1)), present)
    alone = (
        chance * (present + apart * controls.times) / (chances + apart * controls.n_controls + 1)
    )
    beside = (1 - chance) * size.prevalence * apart
    part = (alone + 1e-12) / (alone + beside + 1e-12)
    below = logs - by_others.mean < reagent.mean[column]
    share = plate.sum_rows(plate.shares * chance[column] * np.maximum(reagent.regular, below))
    share = np.maximum(share, np.exp(level.mean - priors.SCATTER))
    # Levels and sizes are known only as a product: make the level the reagents' share.
    shift = np.average(np.log(share) - level.mean, weights=share)
    law = Law(
        alone + beside,
        part * (reagent.mean - shift) + (1 - part) * size.log_mean,
        part * reagent.variance + (1 - part) * (size.log_variance + priors.SCATTER**2),
    )
    real = 1 - chance * (1 - np.maximum(reagent.exceptions - 2 * priors.EXCEPTION, 0))
    own_law = Law(real * seen / (len(plate) + 1), own.mean, own.variance)
    marker = choose_markers(chance * (controls.found > 0.5), law)
    dilution = fit_dilution(share, plate.biomass)
    return Classes(
        Reagents(old.taxa, marker, law, own_law, controls.novel, dilution), chance, factor
    )


def _fit_sizes(plate: Libraries, logs: Array, noise: Array, weight: Array, prior: Law) -> _Sizes:
    """Each taxon's normal law for its cells' `logs`, with exceptions, by a few steps of EM.

    The evidence is Laplace's approximation to the log marginal likelihood.
    """
    usual, df, rare = priors.SCATTER**2, priors.PRIOR_WEIGHT, priors.EXCEPTION
    column, total = plate.column, plate.sum_columns
    logs, seen = logs - prior.log_mean[column], total(weight)
    variance, exceptions = np.full(plate.n_taxa, usual), np.full(plate.n_taxa, rare)
    regular = np.ones(len(logs))
    for _ in range(_EM_STEPS):
        signal = variance[column] / (variance[column] + noise)
        worth = weight * regular * signal
        precision = total(worth) / variance + 1 / prior.log_variance
        mean = total(worth * logs) / variance / precision
        residual, worth = logs - mean[column], worth * signal
        squares = np.maximum(total(worth * (residual**2 - noise)), 0)
        variance = (squares + df * usual) / (np.maximum(total(worth) - 1, 0) + df)
        above, high = residual > 0, exceptions[column]
        by_law = (1 - high) * normal_density(residual, variance[column] + noise)
        density = by_law + np.where(above, high, rare) / priors.LOG_RANGE
        regular = by_law / density
        exceptions = (total(weight * (1 - regular) * above) + df * rare) / (seen + df)
    ratio = usual / variance
    penalty = mean**2 / prior.log_variance + np.log(precision * prior.log_variance)
    penalty += df * (ratio - 1 - np.log(ratio)) + np.log1p(seen / df)
    evidence = total(weight * np.log(density)) - penalty / 2
    return _Sizes(evidence, mean + prior.log_mean, variance + 1 / precision, exceptions, regular)


def _confined(plate: Libraries, weight: Array, level: Array, detected: Array, size: Array) -> Array:
    """The log odds that a taxon belongs to a kind of specimen which happens to be low in biomass.

    A reagent turns up at every level at which its `size` is `detected` (sizes by libraries).
    """
    moments = detected @ np.c_[level, level**2] / detected.sum(axis=1, keepdims=True)
    mean, square = (np.interp(size, _LOG_SIZES, each) for each in moments.T)
    seen = plate.sum_columns(weight)
    lead = np.maximum(plate.sum_columns(weight * level[plate.row]) - seen * mean, 0)
    z_squared = lead**2 / (seen * (square - mean**2 + priors.LEAST_VARIANCE) + 1e-12)
    return np.asarray(np.logaddexp(0, z_squared / 2 - priors.EVIDENCE))

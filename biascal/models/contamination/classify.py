"""Which taxa are reagents? The controls give the prior odds, and the samples the likelihood.

A reagent's share follows each library's level; the share of a specimen's own taxon does not. The
levels come from the reagents, so the two are fitted in turn until they settle.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from biascal.models.contamination import priors
from biascal.models.contamination.reagents import (
    Dilution,
    Law,
    Reagents,
    choose_markers,
    detection,
    normal_density,
)
from biascal.models.libraries import Libraries
from biascal.simplex import Array

_MOST_STEPS, _TOLERANCE = 20, 2e-3
_LOG_SIZES = np.linspace(-15, 3, 19)


class Testimony(NamedTuple):
    """What the controls say of each taxon's being a reagent, beyond any leak.

    Attributes
    ----------
    n_controls, times
        How many controls hold reagents, and by taxon how many hold it.
    witnessed
        By taxon: the chance that any does.
    prior
        By taxon: its chance of being nothing but a reagent; NaN if that is left to the like taxa.
    size, novel
        The law of its mean share of the reagents, and that of a taxon that no control holds.
    """

    n_controls: float
    times: Array
    witnessed: Array
    prior: Array
    size: Law
    novel: Law


class Classes(NamedTuple):
    """By taxon: the `chance` of being nothing but a reagent, and the samples' `support` for it."""

    reagents: Reagents
    chance: Array
    support: Array
    converged: bool = False


class _Sizes(NamedTuple):
    log_evidence: Array
    mean: Array
    variance: Array
    exceptions: Array
    regular: Array


def hear(controls: Libraries, excess: Array, prior: Array) -> Testimony:
    """Sum up the controls' cells, each of which is in `excess` of the leak with some chance."""
    reads, row = controls.reads.data, controls.row
    total = controls.sum_rows(excess * reads)
    worth = np.minimum(total / (priors.FEWEST_READS + priors.LEAKED[0] * controls.depth), 1)
    weight = excess * worth[row]
    times = controls.sum_columns(weight)
    witnessed = -np.expm1(controls.sum_columns(np.log1p(-0.999 * weight)))
    logs = np.minimum(np.log(reads / np.maximum(total, 1)[row]), 0)
    mean = controls.sum_columns(weight * logs) / (times + 1e-12)

    # The contaminants that were seen once stand for those that were not seen.
    (median, sd), (scatter, df) = priors.REAGENT_SIZE, priors.SCATTER
    rare = witnessed / np.maximum(times, 1) ** 2
    centre = (rare @ mean + df * np.log(median)) / (rare.sum() + df)
    spread = (rare @ (mean - centre) ** 2 + df * sd**2) / (rare.sum() + df)
    novel = Law((rare.sum() + 1) / max(worth.sum(), 1), centre, spread)

    seen = witnessed > 0.5
    variance = np.where(seen, scatter**2 * (1 + 1 / np.maximum(times, 0.5)), spread)
    size = Law(times / (worth.sum() + 1), np.where(seen, mean, centre), variance)
    return Testimony(worth.sum(), times, witnessed, prior, size, novel)


def first_guess(plate: Libraries, testimony: Testimony, eligible: Array) -> Classes:
    """Take the controls at their word, for the `eligible` taxa."""
    chance, size = testimony.witnessed * eligible, testimony.size
    dilution = _fit_dilution(plate.sum_rows(plate.shares * chance[plate.column]), plate.biomass)
    law = size._replace(log_variance=size.log_variance + priors.SCATTER[0] ** 2)
    marker = choose_markers(chance * (chance > 0.5), law)
    reagents = Reagents(np.arange(plate.n_taxa), marker, law, law, testimony.novel, dilution)
    return Classes(reagents, chance, 0 * chance)


def settle(plate: Libraries, telling: Array, testimony: Testimony, classes: Classes) -> Classes:
    """Repeat `classify` until under 0.2% of the plate's reads change their class."""
    for _ in range(_MOST_STEPS):
        before, classes = classes.chance, classify(plate, telling, testimony, classes)
        if np.abs(classes.chance - before) @ plate.mean_shares < _TOLERANCE:
            return classes._replace(converged=True)
    return classes


def classify(plate: Libraries, telling: Array, testimony: Testimony, classes: Classes) -> Classes:
    """One round: the levels, each taxon's two laws and the odds between them, then the dilution.

    `telling` is each cell's weight as evidence.
    """
    row, column, size = plate.row, plate.column, testimony.size
    logs, counting, seen = np.log(plate.shares), 1 / plate.reads.data, plate.sum_columns(telling)
    level, by_others = classes.reagents.levels(plate)
    noise = counting + by_others.variance
    reagent = _fit_sizes(plate, logs - by_others.mean, noise, telling, size)

    # Bursts can mislead the markers' consensus, so a taxon may follow their plain total instead.
    usual = np.exp(by_others.mean + classes.reagents.reagent.log_mean[column])
    held = plate.shares * (classes.chance * testimony.witnessed)[column]
    total = plate.sum_rows(held)[row] - np.maximum(held - usual, 0) + np.exp(by_others.mean) / 10
    of_total = _fit_sizes(plate, logs - np.log(total), noise, telling, size)

    # Taxa that are seen about equally often are alike in size, and in their chances.
    kind = np.log2(np.maximum(seen + testimony.times, 1) + 0.5).astype(int)
    logs -= classes.reagents.dilution.log_own_share(plate.biomass)[row]
    weight, (median, sd) = np.minimum(seen, 1) * (1 - classes.chance), priors.OWN_SIZE
    means = plate.sum_columns(telling * logs) / (seen + 1e-12)
    usual = (np.bincount(kind, weight * means) + np.log(median)) / (np.bincount(kind, weight) + 1)
    own_size = Law(seen, usual[kind], np.full(len(kind), sd**2))
    own = _fit_sizes(plate, logs, counting, telling, own_size)

    found = detection(_LOG_SIZES[:, None] + level.mean + np.log(plate.depth))
    support = np.maximum(reagent.log_evidence, of_total.log_evidence) - own.log_evidence
    confined = _confined(plate, telling, level.mean, found, reagent.mean)
    support -= confined * (1 - testimony.witnessed)
    chances = np.interp(testimony.novel.log_mean, _LOG_SIZES, found.sum(axis=1))
    chance = expit(logit(_prior(testimony, classes.chance, seen, kind, chances)) + support)

    present = plate.sum_columns(telling * reagent.regular)
    chances = np.maximum(np.interp(reagent.mean, _LOG_SIZES, found.sum(axis=1)), present)
    alone = chance * (present + testimony.times) / (chances + testimony.n_controls + 1)
    beside = (1 - chance) * size.prevalence * ~np.isnan(testimony.prior)
    part = (alone + 1e-12) / (alone + beside + 1e-12)
    law = Law(
        alone + beside,
        part * reagent.mean + (1 - part) * size.log_mean,
        part * reagent.variance + (1 - part) * (size.log_variance + priors.SCATTER[0] ** 2),
    )
    real = 1 - chance * (1 - np.maximum(reagent.exceptions - 2 * priors.EXCEPTION[0], 0))
    own_law = Law(real * seen / (len(plate) + 1), own.mean, own.variance)

    below = np.log(plate.shares) - by_others.mean < reagent.mean[column]
    taken = chance[column] * np.maximum(reagent.regular, below)
    share = np.maximum(plate.sum_rows(plate.shares * taken), np.exp(level.mean) / 2)
    # Levels and sizes are known only as a product: make the level the reagents' share.
    shift = np.average(np.log(share) - level.mean, weights=share)
    law = law._replace(log_mean=law.log_mean - part * shift)
    marker = choose_markers(chance * (testimony.witnessed > 0.5), law)
    dilution = _fit_dilution(share, plate.biomass)
    reagents = Reagents(classes.reagents.taxa, marker, law, own_law, testimony.novel, dilution)
    return Classes(reagents, chance, support)


def _fit_sizes(plate: Libraries, logs: Array, noise: Array, telling: Array, prior: Law) -> _Sizes:
    """Each taxon's normal law for its cells' `logs`, with exceptions, by a few steps of EM.

    The evidence is Laplace's approximation to the log marginal likelihood.
    """
    (sd, df), (rare, log_range) = priors.SCATTER, priors.EXCEPTION
    column, total = plate.column, plate.sum_columns
    logs, seen = logs - prior.log_mean[column], total(telling)
    variance, regular = np.full(plate.n_taxa, sd**2), np.ones(len(logs))
    exceptions = np.full(plate.n_taxa, rare)
    for _ in range(3):
        signal = variance[column] / (variance[column] + noise)
        weight = telling * regular * signal
        precision = total(weight) / variance + 1 / prior.log_variance
        mean = total(weight * logs) / variance / precision
        residual, weight = logs - mean[column], weight * signal
        squares = np.maximum(total(weight * (residual**2 - noise)), 0)
        variance = (squares + df * sd**2) / (np.maximum(total(weight) - 1, 0) + df)
        above, high = residual > 0, exceptions[column]
        by_law = (1 - high) * normal_density(residual, variance[column] + noise)
        density = by_law + np.where(above, high, rare) / log_range
        regular = by_law / density
        exceptions = (total(telling * (1 - regular) * above) + 4 * rare) / (seen + 4)
    ratio = sd**2 / variance
    penalty = mean**2 / prior.log_variance + np.log(precision * prior.log_variance)
    penalty += df * (ratio - 1 - np.log(ratio)) + np.log1p(seen / df)
    evidence = total(telling * np.log(density)) - penalty / 2
    return _Sizes(evidence, mean + prior.log_mean, variance + 1 / precision, exceptions, regular)


def _confined(plate: Libraries, telling: Array, level: Array, found: Array, size: Array) -> Array:
    """The log odds that a taxon belongs to a kind of specimen which happens to be low in biomass.

    A reagent turns up at any level at which it can be `found` (sizes by libraries).
    """
    moments = found @ np.c_[level, level**2] / found.sum(axis=1, keepdims=True)
    mean, square = (np.interp(size, _LOG_SIZES, each) for each in moments.T)
    seen = plate.sum_columns(telling)
    lead = np.maximum(plate.sum_columns(telling * level[plate.row]) - seen * mean, 0)
    z_squared = lead**2 / (seen * (square - mean**2 + 0.1) + 1e-12)
    return np.logaddexp(0, z_squared / 2 - priors.EVIDENCE)


def _prior(
    testimony: Testimony, chance: Array, seen: Array, kind: Array, n_samples: float
) -> Array:
    """Each taxon's chance of being nothing but a reagent, before its own cells are heard.

    Controls and samples draw on the same reagents. So the contaminants that controls do hold tell
    how many, of those seen equally often, missed every control (as in Good and Turing's estimate).
    """
    (most, doubtful, least), witnessed = priors.REAGENT_ONLY, testimony.witnessed
    missed = (n_samples / (n_samples + testimony.n_controls)) ** np.maximum(
        seen + testimony.times, 1
    )
    expected = np.bincount(kind, witnessed * chance * missed / (1 - missed))
    # That estimate counts for a quarter, beside how many of them the samples have condemned.
    unheard = (1 - witnessed) * (seen > 0.5)
    expected += 3 * np.bincount(kind, unheard * chance)
    unseen = (expected / (4 * np.bincount(kind, unheard) + 1))[kind]
    # What a mock holds may be part of it, unless its other foreign taxa prove to be reagents.
    heard = witnessed * np.minimum(seen, 1) * np.isnan(testimony.prior)
    proven = heard * chance
    of_mock = (proven.sum() - proven + 3 * doubtful) / (heard.sum() - heard + 3)
    stated = np.where(np.isnan(testimony.prior), witnessed * of_mock, testimony.prior)
    return np.clip(stated + (1 - witnessed) * unseen, least, most)


def _fit_dilution(share: Array, biomass: Array) -> Dilution:
    """A line through the log odds of the reagents' `share`, drawn towards an exponent of one."""
    odds, known = logit(np.clip(share, 1e-5, 0.995)), biomass > 0
    usual = odds.mean(), np.sqrt((odds.var() * len(odds) + 8) / (len(odds) + 2))
    if known.sum() < 3:
        return Dilution(np.nan, np.nan, np.nan, *usual, np.nan)
    logs = np.log(biomass[known])
    centred = logs - logs.mean()
    exponent = np.clip((1 - centred @ odds[known]) / (centred @ centred + 1), 0, 1.5)
    at_one = odds[known] + exponent * logs
    sd = np.sqrt(at_one.var() + 2 / len(at_one))
    return Dilution(at_one.mean(), exponent, sd, *usual, biomass[known].min())

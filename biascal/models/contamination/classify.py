"""Is a taxon a reagent, the specimens' own, or both? The controls and the samples are the evidence.

A reagent's share follows each library's level; the share of a specimen's own taxon does not. The
levels come from the reagents, so the two are fitted in turn until they settle.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from biascal.models.contamination import priors
from biascal.models.contamination.dilution import fit_dilution
from biascal.models.contamination.pool import Pool, Sightings
from biascal.models.contamination.reagents import (
    Law,
    Reagents,
    choose_markers,
    detection,
    log_rest,
)
from biascal.models.contamination.sizes import Sizes, Weighted, fit_beside, fit_sizes, own_taxa
from biascal.models.libraries import Libraries
from biascal.simplex import Array

_MOST_STEPS, _TOLERANCE = 20, 2e-3
_LOG_SIZES = np.linspace(-15, 3, 19)


class Classes(NamedTuple):
    """A state of the fit.

    Attributes
    ----------
    chance, log_bayes_factor
        By taxon: the expected part of it that is reagent, and the samples' evidence for all.
    """

    reagents: Reagents
    chance: Array
    log_bayes_factor: Array
    converged: bool = False


def first_guess(plate: Libraries, pool: Pool) -> Classes:
    """Take every taxon that the controls hold in excess for a reagent, but for the mock's own."""
    chance, (times, chances, log_size, variance) = pool.found * ~pool.sources.members, pool.seen
    dilution = fit_dilution(plate.sum_rows(plate.shares * chance[plate.column]), plate.biomass)
    law = Law(times / (chances + 1), log_size, variance + priors.SCATTER**2)
    taxa, marker = np.arange(plate.n_taxa), choose_markers(chance, law)
    return Classes(Reagents(taxa, marker, law, law, pool.novel, dilution), chance, 0 * chance)


def settle(plate: Libraries, weight: Array, pool: Pool, classes: Classes) -> Classes:
    """Repeat `classify` until under 0.2% of the plate's reads change their class."""
    for _ in range(_MOST_STEPS):
        before, classes = classes.chance, classify(plate, weight, pool, classes)
        if np.abs(classes.chance - before) @ plate.mean_shares < _TOLERANCE:
            return classes._replace(converged=True)
    return classes


def classify(plate: Libraries, weight: Array, pool: Pool, classes: Classes) -> Classes:
    """One round: the levels, each taxon's laws and the odds between them, then the dilution.

    `weight` is each cell's worth as evidence.
    """
    column, logs, counting = plate.column, np.log(plate.shares), 1 / plate.reads.data
    cells = Weighted(column, weight, plate.n_taxa)
    level, by_others = classes.reagents.levels(plate)
    size = logs - by_others.mean
    reagent = fit_sizes(cells, size, counting + by_others.variance, reagent=True)
    larger = size > reagent.mean[column]
    explained = np.maximum(reagent.regular, ~larger)
    rest = log_rest(plate, classes.chance[column] * explained)
    own = fit_sizes(cells, logs - rest, counting)
    specimens = own_taxa(own, cells.seen, 1 - classes.chance, len(plate))

    # A large part of the blanks may have a source of its own, which ignores the level.
    scatter = priors.SCATTER**2 + by_others.variance
    of_blanks = pool.found * pool.sources.controls.mean_shares * pool.sources.are_blanks
    apart = own.log_likelihood + np.log(of_blanks**2 + 1e-300)
    apart += cells.tempering * cells.total(size > 2 * np.sqrt(scatter)) * np.log(priors.EXCEPTION)
    as_reagent = np.logaddexp(reagent.log_likelihood, apart)

    in_blanks = pool.in_blanks(reagent.mean)
    held = in_blanks.held[column]
    prevalence = in_blanks.times / (in_blanks.chances + 1e-9)
    by_blanks = Law(prevalence[column], in_blanks.log_size[column] + by_others.mean - rest, scatter)
    beside = fit_beside(
        cells[held], (logs - rest)[held], counting[held], by_blanks.of(held), own.mean
    )

    # A library is a chance to see a reagent if it would be detected there, and no leak hides it.
    hidden = plate.sum_columns((1 - weight) * np.maximum(reagent.regular, larger))
    detected = detection(_LOG_SIZES[:, None] + level.mean + np.log(plate.depth)).sum(axis=1)
    chances, at_blanks_size = (
        np.maximum(np.interp(each, _LOG_SIZES, detected) - hidden, cells.seen)
        for each in (reagent.mean, in_blanks.log_size)
    )
    in_samples = Sightings(cells.seen, chances, reagent.mean, reagent.error)
    shared = pool.log_shared(in_blanks, cells.seen, at_blanks_size) - np.log(specimens.number)
    alone, both, _ = (cells.seen > 0) * softmax(
        [
            pool.log_intensity(in_blanks, in_samples, classes.chance) + as_reagent,
            shared + np.log(priors.ALSO_OWN) + specimens.log_intensity + beside.log_likelihood,
            pool.log_stray(in_blanks) + specimens.log_intensity + own.log_likelihood,
        ],
        axis=0,
    )
    alone += (cells.seen == 0) * pool.found * ~pool.sources.members
    # A taxon that is both counts as a reagent to the extent that its own part is the smaller.
    log_own_part = beside.mean - own.mean
    chance = alone + both * np.maximum(-np.expm1(log_own_part), 0)

    share = plate.sum_rows(plate.shares * chance[column] * explained)
    share = np.maximum(share, np.exp(level.mean - priors.SCATTER))
    # Levels and sizes are known only as a product: make the level the reagents' share.
    mean = reagent.mean - np.average(np.log(share) - level.mean, weights=share)
    if_alone = (cells.total(reagent.regular) + in_blanks.times) / (chances + in_blanks.chances + 1)
    if_both = in_blanks.times / (in_blanks.chances + 1)
    law = _reagent_law(reagent._replace(mean=mean), pool.seen, alone * if_alone, both * if_both)
    own_law = specimens.law._replace(
        prevalence=(1 - alone) * specimens.law.prevalence,
        log_mean=specimens.law.log_mean + both / (1 - alone + 1e-9) * log_own_part,
    )
    marker = choose_markers(chance * (pool.found > 0.5), law)
    dilution = fit_dilution(share, plate.biomass)
    reagents = Reagents(classes.reagents.taxa, marker, law, own_law, pool.novel, dilution)
    return Classes(reagents, chance, as_reagent - own.log_likelihood)


def _reagent_law(samples: Sizes, controls: Sightings, if_alone: Array, if_both: Array) -> Law:
    """From each class's prevalence. Only the controls show the size of a taxon that is also own."""
    part = (if_alone + 1e-12) / (if_alone + if_both + 1e-12)
    part *= 1 - np.minimum(controls.times, 1) * samples.error / (samples.error + controls.variance)
    variances = samples.variance + samples.error, controls.variance + priors.SCATTER**2
    return Law(
        if_alone + if_both,
        part * samples.mean + (1 - part) * controls.log_size,
        part * variances[0] + (1 - part) * variances[1],
    )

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
from biascal.models.contamination.sizes import Sizes, fit_sizes, own_taxa
from biascal.models.libraries import Libraries
from biascal.simplex import Array

_MOST_STEPS, _TOLERANCE = 20, 2e-3
_LOG_SIZES = np.linspace(-15, 3, 19)


class Classes(NamedTuple):
    """A state of the fit.

    Attributes
    ----------
    chance, log_bayes_factor
        By taxon: the chance of being nothing but a reagent, and the samples' evidence for that.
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
    """One round: the levels, each taxon's two laws and the odds between them, then the dilution.

    `weight` is each cell's worth as evidence.
    """
    column, logs, counting = plate.column, np.log(plate.shares), 1 / plate.reads.data
    level, by_others = classes.reagents.levels(plate)
    size = logs - by_others.mean
    reagent = fit_sizes(plate, size, counting + by_others.variance, weight, priors.SCATTER)
    larger = size > reagent.mean[column]
    explained = np.maximum(reagent.regular, ~larger)
    of_specimen = logs - log_rest(plate, classes.chance[column] * explained)
    own = fit_sizes(plate, of_specimen, counting, weight, priors.OWN_SCATTER)

    # A library is a chance to see a reagent if it would be detected there, and no leak hides it.
    seen = plate.sum_columns(weight)
    hidden = plate.sum_columns((1 - weight) * np.maximum(reagent.regular, larger))
    detected = detection(_LOG_SIZES[:, None] + level.mean + np.log(plate.depth)).sum(axis=1)
    chances, at_blanks_size = (
        np.maximum(np.interp(each, _LOG_SIZES, detected) - hidden, seen)
        for each in (reagent.mean, pool.seen.log_size)
    )
    in_samples = Sightings(seen, chances, reagent.mean, reagent.error)
    in_blanks = pool.in_blanks(reagent.mean)
    specimens = own_taxa(own, seen, 1 - classes.chance, len(plate))
    as_own = specimens.log_intensity + own.log_likelihood
    # A contaminant of the controls may have a source of its own, and so ignore the level.
    apart = np.log(priors.OWN_SOURCE * pool.found + 1e-300) + own.log_likelihood
    as_reagent = np.logaddexp(reagent.log_likelihood, apart)
    also_own = as_own + np.log(priors.ALSO_OWN / specimens.number)
    alone, both, _ = softmax(
        [
            pool.log_intensity(in_samples, in_blanks) + as_reagent,
            pool.log_shared(in_blanks, seen, at_blanks_size) + also_own,
            pool.log_stray(in_blanks) + as_own,
        ],
        axis=0,
    )
    alone = np.where(seen > 0, alone, pool.found * ~pool.sources.members)

    share = plate.sum_rows(plate.shares * alone[column] * explained)
    share = np.maximum(share, np.exp(level.mean - priors.SCATTER))
    # Levels and sizes are known only as a product: make the level the reagents' share.
    mean = reagent.mean - np.average(np.log(share) - level.mean, weights=share)
    times = plate.sum_columns(weight * reagent.regular) + in_blanks.times
    if_alone = alone * times / (chances + in_blanks.chances + 1)
    if_both = both * (seen > 0) * in_blanks.times / (in_blanks.chances + 1)
    law = _reagent_law(reagent._replace(mean=mean), pool.seen, if_alone, if_both)
    reagents = Reagents(
        classes.reagents.taxa,
        choose_markers(alone * (pool.found > 0.5), law),
        law,
        specimens.law._replace(prevalence=(1 - alone) * specimens.law.prevalence),
        pool.novel,
        fit_dilution(share, plate.biomass),
    )
    return Classes(reagents, alone, as_reagent - own.log_likelihood)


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

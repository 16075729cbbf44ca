r"""Reagents as fitted, and what they imply for any one library.

A library has a level :math:`c`, the share of its reads that reagents are expected to take. A
contaminant turns up in it with some prevalence, at a log-normal multiple of :math:`c`. The same
taxon may be in the specimen, with a prevalence and a log-normal law of its own.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, exprel, inv_boxcox, log_expit, ndtr, ndtri, softmax

from biascal.models.contamination import priors
from biascal.models.contamination.dilution import Dilution
from biascal.models.libraries import Libraries
from biascal.simplex import Array

_MOST_MARKERS, _PASSES = 60, 3
_LOG_ODDS = np.linspace(-13, 5, 46)
_LOG_LEVELS = log_expit(_LOG_ODDS)
_LOG_READS = np.linspace(-13, 21, 35)
_GRID_VARIANCE = np.diff(_LOG_ODDS[:2])[0] ** 2 / 12
_LEVEL_DF = 4  # of Student's law for the level about its prior mean


def normal_density(deviation: Array, variance: Array | float) -> Array:
    """The density of a normal variable with mean zero."""
    return np.asarray(np.exp(-(deviation**2) / (2 * variance)) / np.sqrt(2 * np.pi * variance))


def stretched(deviation: Array, power: Array | float) -> Array:
    """A log deviation on the scale where it is normal: Box and Cox's above zero, and itself below.

    A sum of molecules has the upper tail of a gamma variable, whose cube root is nearly normal.
    """
    return np.asarray(deviation * exprel(power * np.maximum(deviation, 0)))


def tail_power(variance: Array, noise: Array) -> Array:
    """That of `stretched`, for a reagent of this `variance` read with log-normal `noise`."""
    return np.asarray(priors.TAIL_POWER * variance / (variance + noise))


def size_density(deviation: Array, variance: Array, power: Array | float) -> Array:
    """Of a log deviation that is normal once `stretched`."""
    slope = np.exp(power * np.maximum(deviation, 0))
    return np.asarray(slope * normal_density(stretched(deviation, power), variance))


def detection(log_reads: Array) -> Array:
    """The chance that a taxon with these expected reads is in the table."""
    return np.asarray(expit(log_reads - np.log(priors.DETECTED_READS)))


def log_rest(libraries: Libraries, reagent: Array) -> Array:
    """By cell: the log share of itself and the specimen's other taxa, given each `reagent` part."""
    taken = libraries.shares * reagent
    return np.log(np.maximum(1 - libraries.sum_rows(taken)[libraries.row] + taken, 1e-12))


class Law(NamedTuple):
    """By taxon: the chance of being there, and then the mean and variance of the log share."""

    prevalence: Any
    log_mean: Any
    log_variance: Any

    def of(self, index: Array | tuple) -> Self:
        return type(self)(*(part[index] for part in self))

    def density(self, logs: Array, noise: Array) -> Array:
        """Of being there at these logs, read with the variance `noise`."""
        return self.prevalence * normal_density(logs - self.log_mean, self.log_variance + noise)


class Level(NamedTuple):
    """The posterior mean and variance of the log level; and the variance of its upper half."""

    mean: Array
    variance: Array
    upper_variance: Array


class Split(NamedTuple):
    """The posterior of some cells' reagent reads.

    They are all of a cell with the chance `whole`. Otherwise they follow `part`, a law for their
    share of the cell with the `power` of `stretched`, cut off at one.
    """

    whole: Array
    part: Law
    power: Array | float = 0.0

    def exceeded(self, chance: Array | float) -> Array:
        """The share of each cell that its reagent reads exceed with this chance."""
        prevalence, mean, sd = *self.part[:2], np.sqrt(self.part.log_variance)
        fits = ndtr(stretched(-mean, self.power) / sd)
        left = (chance - self.whole) / np.maximum(1 - self.whole, 1e-12)
        below = fits - left * (1 - prevalence * (1 - fits)) / np.maximum(prevalence, 1e-12)
        normal = sd * ndtri(np.clip(below, 0, 1))
        size = np.exp(mean + np.minimum(normal, 0)) * inv_boxcox(np.maximum(normal, 0), self.power)
        share = np.minimum(size, 1)
        return np.where(left > 0, share, 1)


@dataclass(frozen=True)
class Reagents:
    """The reagents of one batch.

    Attributes
    ----------
    taxa
        The columns of the contaminants. The next three run along it.
    marker
        The weight of each in judging a library's level; zero for most.
    reagent, own
        The laws of its share of the level, and of its share of a specimen.
    novel
        For contaminants not among `taxa`: their number in a library, and their law.
    dilution
        The prior of the level.
    confirmed
        False if the evidence is enough for the bounds, but not for subtracting.
    """

    taxa: Array
    marker: Array
    reagent: Law
    own: Law
    novel: Law
    dilution: Dilution
    confirmed: bool = True

    @property
    def expected(self) -> Array:
        """Along `taxa`: each contaminant's mean multiple of the level."""
        prevalence, mean, variance = self.reagent
        return np.asarray(prevalence * np.exp(mean + np.minimum(variance, 1) / 2))

    def places(self, libraries: Libraries) -> tuple[Array, Array]:
        """Which cells are of contaminants, and their places in `taxa`."""
        place = np.full(libraries.n_taxa, -1)
        place[self.taxa] = np.arange(len(self.taxa))
        cells = np.flatnonzero(place[libraries.column] >= 0)
        return cells, place[libraries.column[cells]]

    def levels(self, libraries: Libraries) -> tuple[Level, Level]:
        """Each library's level; and by cell, the level as the library's other cells show it."""
        centre, sd = self.dilution.prior(libraries.biomass)
        log_posterior = np.log1p(((_LOG_ODDS - centre[:, None]) / sd[:, None]) ** 2 / _LEVEL_DF)
        log_posterior *= -(_LEVEL_DF + 1) / 2
        log_reads = np.log(np.maximum(libraries.depth, 1))[:, None] + _LOG_LEVELS
        markers = self.reagent._replace(prevalence=self.reagent.prevalence * self.marker)

        def log_absence(law: Law, log_reads: Array) -> Array:
            chance = law.prevalence * detection(log_reads + law.log_mean)
            return np.asarray(priors.ABSENCE_WEIGHT * np.log1p(-chance))

        all_absent = log_absence(markers.of(self.marker > 0), _LOG_READS[:, None]).sum(axis=1)
        log_posterior += np.interp(log_reads, _LOG_READS, all_absent)

        cells, place = self.places(libraries)
        cells, place = cells[self.marker[place] > 0], place[self.marker[place] > 0]
        row, reads = libraries.row[cells], libraries.reads.data[cells, None]
        law, size = markers.of((place, None)), np.log(reads) - log_reads[row]
        # A cell that is the specimen's own still says that reagents gave no more than it holds.
        beyond = ndtr((law.log_mean - size) / np.sqrt(law.log_variance + 1 / reads))
        as_own = priors.EXCEPTION / priors.LOG_RANGE * (1 - law.prevalence * beyond)
        of_cell = np.log(law.density(size, 1 / reads + _GRID_VARIANCE) + as_own)
        summing = csr_array((np.ones(len(row)), (row, np.arange(len(row)))), (len(sd), len(row)))
        log_posterior += summing @ (of_cell - log_absence(law, log_reads[row]))

        level = _moments(log_posterior)
        by_others = Level(*(part[libraries.row] for part in level))
        for part, values in zip(by_others, _moments(log_posterior[row] - of_cell), strict=True):
            part[cells] = values
        return level, by_others

    def split(self, libraries: Libraries) -> tuple[Array, Split, Split]:
        """The cells of contaminants and their posterior; then every cell's, for a novel one."""
        row, reads = libraries.row, libraries.reads.data
        level, logs = self.levels(libraries)[1], np.log(libraries.shares)
        size, noise = logs - level.mean, level.upper_variance + 1 / reads
        each = np.minimum(self.novel.prevalence / np.diff(libraries.reads.indptr)[row], 1)
        novel = Law(each, self.novel.log_mean - size, self.novel.log_variance + noise)

        cells, place = self.places(libraries)
        law, own = self.reagent.of(place), self.own.of(place)
        size, noise = size[cells], noise[cells]
        part = Law(law.prevalence, law.log_mean - size, law.log_variance + noise)
        exception = priors.EXCEPTION / priors.LOG_RANGE * (law.prevalence + own.prevalence)
        power, whole = tail_power(law.log_variance, noise), np.zeros(len(reads))
        beyond = ndtr(-stretched(-part.log_mean, power) / np.sqrt(part.log_variance))
        fits = 1 - law.prevalence * beyond
        as_reagent = law.prevalence * size_density(-part.log_mean, part.log_variance, power)
        for _ in range(_PASSES):
            of_specimen = (logs - log_rest(libraries, whole))[cells]
            as_own = (own.density(of_specimen, 1 / reads[cells]) + exception) * fits
            notable = own.log_mean - of_specimen - np.log(priors.LEAKED[0])
            alone = as_reagent * (1 - own.prevalence * ndtr(notable / np.sqrt(own.log_variance)))
            whole[cells] = alone / (alone + as_own + 1e-300)
        return cells, Split(whole[cells], part, power), Split(np.zeros(len(reads)), novel)

    def among(self, kept: Array) -> Self:
        """The same with only some of `taxa`."""
        reagent, own = self.reagent.of(kept), self.own.of(kept)
        return replace(
            self, taxa=self.taxa[kept], marker=self.marker[kept], reagent=reagent, own=own
        )


def choose_markers(chance: Array, law: Law) -> Array:
    """The likeliest and commonest reagents, each weighted by its chance."""
    marker = chance * (chance >= chance.max(initial=0) / 3)
    marker[np.argsort(-marker * law.prevalence * np.exp(law.log_mean / 2))[_MOST_MARKERS:]] = 0
    return np.asarray(marker)


def reagent_chances(sets: Iterable[Reagents], n_taxa: int) -> Array:
    """By taxon: the largest chance, in any of the sets, that its reads are from reagents."""
    chance = np.zeros(n_taxa)
    for each in sets:
        found = each.reagent.prevalence / (each.reagent.prevalence + each.own.prevalence)
        chance[each.taxa] = np.maximum(chance[each.taxa], found)
    return chance


def _moments(log_posterior: Array) -> Level:
    chance = softmax(log_posterior, axis=1)
    mean = chance @ _LOG_LEVELS
    above = np.einsum("ij,ij->i", chance, np.maximum(_LOG_LEVELS - mean[:, None], 0) ** 2)
    variance = chance @ _LOG_LEVELS**2 - mean**2
    return Level(mean, variance + _GRID_VARIANCE, 2 * above + _GRID_VARIANCE)

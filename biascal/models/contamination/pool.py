r"""The pool of reagent molecules, as the controls show it: the prior that the samples update.

A library draws Poisson(:math:`m`) molecules of a contaminant, so one number sets both how often it
turns up, :math:`1-e^{-m}`, and how large it then is. The pool has a long tail of small :math:`m`.
So a contaminant can miss every blank, but only if it is small, or the blanks hold few molecules.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import betainc, betaln, logsumexp, ndtr

from biascal.models.contamination import priors
from biascal.models.contamination.reagents import Law
from biascal.models.libraries import Libraries
from biascal.simplex import Array

_MOLECULES = np.geomspace(0.003, 3000, 16)[:, None]


class Sources(NamedTuple):
    """What reagents are learned from.

    Attributes
    ----------
    controls, are_blanks
        The reads that should not be in some blanks, or else in the mocks.
    mocks, samples
        The libraries in which a taxon may follow the level. Only samples spill.
    members, known
        By taxon: whether the mocks should hold it, and another fit's chance that it is a reagent.
    """

    controls: Libraries
    are_blanks: bool
    mocks: Libraries
    samples: Libraries
    members: Array
    known: Array | float = 0.0


class Sightings(NamedTuple):
    """By taxon: it turned up `times` in so many `chances`, with this estimate of its log size."""

    times: Array
    chances: Array
    log_size: Array
    variance: Array

    @property
    def held(self) -> Array:
        """Whether it was seen at all, beyond rounding."""
        return self.times > 1e-3

    def of(self, taxa: Array) -> Self:
        return type(self)(*(part[taxa] for part in self))


class Pool(NamedTuple):
    """The controls' reads in excess of any spill, summed up.

    Attributes
    ----------
    found, seen
        By taxon: the chance that any control holds it in excess, and how they hold it.
    novel
        The law of a single molecule, and the number of them in a library that no control shows.
    hiding, log_room
        By cell of the controls: the weight of a spill's being all of it, and its log size.
    """

    sources: Sources
    found: Array
    seen: Sightings
    novel: Law
    hiding: Array
    log_room: Array

    def in_blanks(self, log_size: Array) -> Sightings:
        """`seen`, less the chances at which a spill would hide a contaminant of this size."""
        controls, apart = self.sources.controls, self.sources.are_blanks
        hidden = controls.sum_columns(self.hiding * ndtr(self.log_room - log_size[controls.column]))
        times, chances, *size = self.seen
        return Sightings(times * apart, np.maximum(chances - hidden, times) * apart, *size)

    def log_intensity(self, in_blanks: Sightings, in_samples: Sightings, chance: Array) -> Array:
        """By taxon: the log of the expected number of contaminants that are seen just so.

        It is a density in each log size, and a sum over the number of molecules. Samples may catch
        more of those than blanks do; the blanks' taxa, weighted by `chance`, tell how many more.
        """

        def logs(taxa: Array, more: float) -> Array:
            both = (in_blanks.of(taxa), 1.0), (in_samples.of(taxa), more)
            return np.asarray(logsumexp(self._by_molecules(*both), axis=0))

        def support(more: float) -> float:
            held = in_blanks.held
            return float(chance[held] @ logs(held, more) - priors.EVIDENCE * np.log(more))

        found, seen = np.zeros(len(chance)), in_samples.times > 0  # the others are not classed
        found[seen] = logs(seen, max(priors.MORE_MOLECULES, key=support))
        # Only a blank can show that a member of the mock is a reagent as well.
        return np.where(self.sources.members & ~in_blanks.held, -np.inf, found)

    def log_shared(self, in_blanks: Sightings, times: Array, chances: Array) -> Array:
        """The same for a contaminant of the blanks that specimens hold too.

        As a reagent, it turned up in at most so many `times` of the samples' `chances`.
        """
        logs, held = np.full(len(times), -np.inf), in_blanks.held
        in_blanks, times, chances = in_blanks.of(held), times[held], chances[held] + 1
        n = 1 / (1 / priors.MOST_INDEPENDENT + 1 / chances)
        at_most = betainc(n * _prevalence(), n * (1 - _prevalence()), (times + 1) / chances)
        logs[held] = logsumexp(self._by_molecules((in_blanks, 1.0)), axis=0, b=at_most + 1e-300)
        logs[held] += np.log(np.minimum(in_blanks.times, 1))
        return logs

    def log_stray(self, in_blanks: Sightings) -> Array:
        """By taxon: the log density of what the blanks hold, if it is no reagent."""
        times = in_blanks.times * ~self.sources.members + self.sources.known
        of_size = np.minimum(in_blanks.times, 1) * np.log(priors.LOG_RANGE)
        return np.asarray(times * np.log(priors.STRAY) - of_size)

    def _by_molecules(self, *sightings: tuple[Sightings, float]) -> Array:
        """Molecules by taxa. Each of the `sightings` comes with its multiple of the molecules."""
        number = _MOLECULES**-priors.POOL_TAIL
        seen_at_all = number * (1 - (1 - _prevalence()) ** max(self.seen.chances[0], 1))
        logs = np.log(number * self.found.sum() / seen_at_all.sum())
        mean = self.novel.log_mean + np.log(_MOLECULES)
        variance: Array | float = priors.SCATTER**2
        for (times, chances, log_size, error), more in sightings:
            weight, total = np.minimum(times, 1), variance + error
            prevalence = _prevalence(more)
            miss = log_size + np.log(prevalence) - mean
            logs = logs + _log_beta_binomial(times, chances, prevalence)
            logs -= weight * (miss**2 / total + np.log(2 * np.pi * total)) / 2
            gain = weight * variance / total
            mean, variance = mean + gain * miss, variance * (1 - gain)
        return np.asarray(logs)


def learn_pool(sources: Sources, excess: Array) -> Pool:
    """Sum up the controls' cells, each of which is in `excess` of a spill with some chance."""
    controls = sources.controls
    reads, row = controls.reads.data, controls.row
    total = controls.sum_rows(excess * reads)
    worth = np.minimum(total / (priors.FEWEST_READS + priors.LEAKED[0] * controls.depth), 1)
    weight = excess * worth[row] * -np.expm1(-((reads / priors.DETECTED_READS) ** 2))
    times = controls.sum_columns(weight)
    found = -np.expm1(controls.sum_columns(np.log1p(-weight * (1 - 1e-9))))
    logs = np.minimum(np.log(reads / np.maximum(total, 1)[row]), 0)
    mean = controls.sum_columns(weight * logs) / (times + 1e-12)

    # The contaminants that were seen once stand for single molecules, and for those not seen.
    (median, sd), prior = priors.REAGENT_SIZE, priors.PRIOR_WEIGHT
    rare = found / np.maximum(times, 1) ** 2
    centre = (rare @ mean + prior * np.log(median)) / (rare.sum() + prior)
    spread = (rare @ (mean - centre) ** 2 + prior * sd**2) / (rare.sum() + prior)
    novel = Law((rare.sum() + 1) / max(worth.sum(), 1), centre, spread)

    variance = priors.SCATTER**2 * (1 + 1 / np.maximum(times, 1))
    seen = Sightings(times, np.full(len(times), worth.sum()), mean, variance)
    return Pool(sources, found, seen, novel, worth[row] - weight, logs)


def _prevalence(multiple: float = 1.0) -> Array:
    return np.minimum(-np.expm1(-multiple * _MOLECULES), 0.999)


def _log_beta_binomial(times: Array, chances: Array, prevalence: Array) -> Array:
    """Molecules by taxa. Prevalence varies about the Poisson's, as libraries are not all alike."""
    present, absent = (priors.MOST_INDEPENDENT * each for each in (prevalence, 1 - prevalence))

    def log_multisets(counts: Array, shape: Array | float) -> Array:
        distinct, place = np.unique(counts, return_inverse=True)
        return np.asarray(-betaln(distinct + 1, shape) - np.log(distinct + shape))[..., place]

    # Most taxa have much the same counts, so each value is worked out once.
    hits, misses = (np.expm1(np.log1p(each).round(2)) for each in (times, chances - times))
    either = log_multisets(hits + misses, priors.MOST_INDEPENDENT)
    return np.asarray(log_multisets(hits, present) + log_multisets(misses, absent) - either)

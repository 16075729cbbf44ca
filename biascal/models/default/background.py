"""All reads that do not come from the specimen: cross-talk and reagents, joined."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from biascal.models.default import priors
from biascal.models.default.blanks import (
    Separated,
    biomass_correlation,
    rises_as_biomass_falls,
    separate_blanks,
    separate_mocks,
)
from biascal.models.default.critical import count_limits, normal_critical
from biascal.models.default.libraries import Libraries
from biascal.models.default.reagents import Reagents, fit_reagents
from biascal.models.default.screening import Verdict
from biascal.models.default.strays import Strays, fit_strays, stand_apart
from biascal.simplex import Array, closure

_CONTAMINATED = 0.02  # foreign reads in a mock, above which reagents are looked for unasked
_PLATE_LIBRARIES = 500  # enough to know a plate's mean composition and its biomass law
_LEAST_KEPT = 0.01  # of a taxon's reads after subtraction, so that none is deleted


class Reads(NamedTuple):
    """Samples by taxa: reads, and the least and most of them that may be unwanted or missed.

    Reagent reads rise and fall together, so they are subtracted outright. Strays come a few
    taxa at a time, and at most `stray_total` to a sample.
    """

    seen: Array
    least_reagent: Array
    most_reagent: Array
    most_stray: Array
    stray_total: Array
    most_missed: Array

    def columns(self, taxa: Array) -> "Reads":
        """The same for some of the taxa."""
        return Reads(*(part if part is self.stray_total else part[:, taxa] for part in self))

    def limits(self, z: Array) -> tuple[Array, Array, Array, Array]:
        """Own reads from least to most: the inner two allow for reagents, the outer for all."""
        fewest, most = count_limits(self.seen, z)
        lowest = np.maximum(fewest - self.most_reagent - self.most_stray, 0)
        low = np.maximum(self.seen - self.most_reagent, 0)
        high = np.maximum(self.seen - self.least_reagent, 0)
        return lowest, low, high, high + (most - self.seen) + self.most_missed


class Evidence(NamedTuple):
    """What the fit of the background found in each mock and blank, and for each taxon."""

    mocks: Separated
    blanks: Separated
    blank_verdicts: list[Verdict]
    biomass_correlation: Array
    controls: Array  # the rows of the plate's controls that are the mocks here


@dataclass(frozen=True)
class Background:
    """The three sources of unwanted reads.

    Attributes
    ----------
    reagents
        None if none was found.
    in_mocks
        Which taxa are the controls' members.
    variant, most_variant
        For a foreign taxon that comes with the members, as a second sequence of one of them
        does: its usual and its largest ratio to their reads. Zero for other taxa.
    """

    strays: Strays
    reagents: Reagents | None
    in_mocks: Array
    variant: Array
    most_variant: Array

    def own_reads(self, samples: Libraries) -> Array:
        """The estimate of the specimen's own reads."""
        unwanted = samples.depth * self.strays.typical[:-1]
        unwanted += self._member_reads(samples) * self.variant
        if self.reagents:
            unwanted += self.reagents.to_subtract(samples, self.in_mocks)
        return np.maximum(samples.reads - unwanted, _LEAST_KEPT * samples.reads)

    def reagent_share(self, samples: Libraries) -> Array:
        """The estimated share of each library that came from reagents."""
        if not self.reagents:
            return np.zeros(len(samples))
        reagent = np.minimum(self.reagents.reads(samples).expected, samples.reads * 2)
        return np.minimum(reagent.sum(axis=1) / np.maximum(samples.depth[:, 0], 1), 0.95)

    def reads(self, samples: Libraries, chance: float, at_once: bool) -> Reads:
        """Limits on unwanted reads, exceeded with about this `chance` by one taxon or by any."""
        depth, seen = samples.depth, samples.reads
        sizes = [max(n * at_once, 1) for n in (self.in_mocks.sum(), seen.shape[1])]
        limit = np.where(self.in_mocks, *(self.strays.limit(chance / n)[:-1] for n in sizes))
        counting = normal_critical(1, 1 - chance / sizes[1]) ** 2
        total = depth * (limit.max() + 3 * self.strays.typical[:-1].sum()) + counting
        missed = samples.undetected[:, None] * (seen == 0)
        least, stray = np.zeros(seen.shape), depth * limit
        most = self._member_reads(samples) * self.most_variant
        if self.reagents:
            reagents = self.reagents
            expected, level = reagents.reads(samples, generous=True)
            least = np.minimum(expected, seen) / reagents.burst**2
            most += np.minimum(expected * reagents.burst, (1 + reagents.novel) * level)
            # Of the many taxa that could be an unlisted contaminant, few are members.
            novel = reagents.novel * np.where(self.in_mocks, priors.NOVEL_MEMBER, 1)
            stray = stray + level * novel
            total = total + reagents.novel_total * np.median(level, axis=1, keepdims=True)
        return Reads(seen, least, most, stray, total, missed)

    def for_taxa(self, index: Array) -> Self:
        """The same for another table; `index` is each taxon's old column, or -1 if it is new."""
        reagents, known = self.reagents, index >= 0
        if reagents:
            profile = reagents.profile[:, index] * known
            also_real, doubted = reagents.also_real[index], reagents.unconfirmed[index] & known
            reagents = replace(reagents, profile=profile, also_real=also_real, unconfirmed=doubted)
        own = (part[index] * known for part in (self.in_mocks, self.variant, self.most_variant))
        return type(self)(self.strays.for_taxa(index), reagents, *own)

    def _member_reads(self, samples: Libraries) -> Array:
        return samples.reads[:, self.in_mocks].sum(axis=1, keepdims=True)


def fit_background(
    controls: Libraries,
    nominal: Array,
    blanks: Libraries,
    samples: Libraries,
    n_batches: int,
    spike_in: bool,
) -> tuple[Background, Evidence]:
    """Learn from the controls and blanks; `samples` show only what could have leaked."""
    in_mocks = nominal.sum(axis=0) > 0
    foreign = ~in_mocks & (not spike_in)
    plate = controls + samples.spaced(_PLATE_LIBRARIES)
    pool = closure(plate.reads).mean(axis=0)

    of_mocks = separate_mocks(controls.reads, nominal, foreign, pool)
    members = closure(controls.reads * (nominal > 0))
    donors = controls + samples[: len(samples) if len(blanks) else 0]
    of_blanks, verdicts = separate_blanks(blanks.reads, donors, members, of_mocks.reagent)
    teachers = controls + blanks
    reagent = np.vstack([of_mocks.reagent, of_blanks.reagent])
    witnessed = reagent.any(axis=0)
    if not of_blanks.reagent.any() and len(poorest := _beyond_controls(controls, samples)):
        suspects = rises_as_biomass_falls(plate) & ~in_mocks
        teachers, reagent = teachers + poorest, np.vstack([reagent, poorest.reads * suspects])
    share = reagent.sum(axis=1) / np.maximum(teachers.depth[:, 0], 1)
    asked = of_blanks.reagent.any() or (plate.biomass > 0).any()

    reagents, absent = None, (nominal == 0) & (in_mocks | foreign)
    unexplained, clear = controls.reads, absent
    if share.max() > (0 if asked else _CONTAMINATED):
        taught = replace(teachers, reads=reagent)[share > 0]
        reagents = fit_reagents(taught, share[share > 0], plate, n_batches)
        suspected = (reagents.profile[-1] > 0) & ~witnessed
        reagents = replace(reagents, unconfirmed=reagents.unconfirmed | suspected)
        expected = reagents.reads(controls).expected
        unexplained = np.maximum(controls.reads - 3 * expected, 0)
        # Cross-talk shows only where reagents do not drown it.
        drowned = expected.sum(axis=1, keepdims=True) / controls.depth
        clear = (expected < 1) & (drowned <= max(_CONTAMINATED, drowned.min()))
    else:
        of_mocks = Separated(0 * of_mocks.reagent, np.add(*of_mocks))
    variants = stand_apart(np.where(foreign, unexplained, controls.reads), absent, pool)
    strays = fit_strays(controls.reads, absent & ~variants & clear, pool)
    ratio = variants * controls.reads / controls.reads[:, in_mocks].sum(axis=1, keepdims=True)
    usual, most = np.median(ratio, axis=0), 3 * ratio.max(axis=0)
    background = Background(strays, reagents, in_mocks, usual, most)
    rows = np.arange(len(controls))
    return background, Evidence(of_mocks, of_blanks, verdicts, biomass_correlation(plate), rows)


def _beyond_controls(controls: Libraries, samples: Libraries) -> Libraries:
    """The few samples with least input, if it is far less than any control had.

    Without blanks, only they can show which taxa may be reagents.
    """
    poorest = samples[np.argsort(samples.biomass, kind="stable")[:3]]
    return poorest[poorest.biomass < np.nanmin(np.r_[controls.biomass, np.inf]) / 10]

"""All reads that do not come from the specimen: cross-talk and reagents, joined."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from biascal.models.default import priors
from biascal.models.default.blanks import Separated, separate_blanks, separate_mocks
from biascal.models.default.critical import count_limits, normal_critical
from biascal.models.default.libraries import Libraries
from biascal.models.default.reagents import Reagents, fit_reagents
from biascal.models.default.screening import Verdict
from biascal.models.default.strays import Strays, fit_strays
from biascal.simplex import Array, closure

_CONTAMINATED = 0.02  # foreign reads in a mock, above which reagents are looked for unasked
_PLATE_LIBRARIES = 500  # enough to know a plate's mean composition and its biomass law
_LEAST_KEPT = 0.05  # of a taxon's reads after subtraction, so that none is deleted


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
    """What the fit of the background found in each mock and blank."""

    mocks: Separated
    blanks: Separated
    blank_verdicts: list[Verdict]


@dataclass(frozen=True)
class Background:
    """`in_mocks` marks the controls' members; `reagents` is None if none was found."""

    strays: Strays
    reagents: Reagents | None
    in_mocks: Array

    def own_reads(self, samples: Libraries) -> Array:
        """The estimate of the specimen's own reads."""
        unwanted, real = samples.depth * self.strays.typical[:-1], np.ones(1)
        if self.reagents:
            expected = self.reagents.reads(samples).expected
            real = np.where(self.in_mocks, 1, self.reagents.chance_real(samples.reads, expected))
            unwanted = unwanted + expected
        own = np.maximum(samples.reads - unwanted, _LEAST_KEPT * samples.reads)
        return own * np.maximum(real, _LEAST_KEPT)

    def reads(self, samples: Libraries, chance: float) -> Reads:
        """Limits on the unwanted reads, each exceeded with about this `chance`."""
        depth, seen = samples.depth, samples.reads
        limit = self.strays.limit(chance)[:-1]
        counting = normal_critical(1, 1 - chance) ** 2
        total = depth * (limit.max() + 3 * self.strays.typical[:-1].sum()) + counting
        missed = samples.undetected[:, None] * (seen == 0)
        least, most, stray = np.zeros(seen.shape), np.zeros(seen.shape), depth * limit
        if self.reagents:
            reagents = self.reagents
            expected, level = reagents.reads(samples)
            least = np.minimum(expected, seen) / reagents.burst**2
            most = np.minimum(expected * reagents.burst, (1 + reagents.novel) * level)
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
            reagents = replace(reagents, profile=profile, also_real=reagents.also_real[index])
        return type(self)(self.strays.for_taxa(index), reagents, self.in_mocks[index] & known)


def fit_background(
    controls: Libraries,
    nominal: Array,
    blanks: Libraries,
    samples: Libraries,
    n_batches: int,
    spike_in: bool,
) -> tuple[Background, Evidence]:
    """Learn from the controls and blanks; `samples` show only what could have leaked."""
    in_mocks = nominal.any(axis=0)
    foreign = ~in_mocks & (not spike_in)
    plate = controls + samples.spaced(_PLATE_LIBRARIES)
    pool = closure(plate.reads).mean(axis=0)

    of_mocks = separate_mocks(controls.reads, foreign, pool)
    members = closure(controls.reads * (nominal > 0))
    donors = controls + samples[: len(samples) if len(blanks) else 0]
    of_blanks, verdicts = separate_blanks(blanks.reads, donors, members, of_mocks.reagent)
    teachers = controls + blanks
    reagent = np.vstack([of_mocks.reagent, of_blanks.reagent])
    share = reagent.sum(axis=1) / np.maximum(teachers.depth[:, 0], 1)
    asked = of_blanks.reagent.any() or (plate.biomass > 0).any()

    reagents, absent = None, (nominal == 0) & (in_mocks | foreign)
    if share.max() > (0 if asked else _CONTAMINATED):
        taught = replace(teachers, reads=reagent)[share > 0]
        reagents = fit_reagents(taught, share[share > 0], plate, n_batches)
        absent &= reagents.profile[-1] == 0
    else:
        of_mocks = Separated(0 * of_mocks.reagent, sum(of_mocks))
    background = Background(fit_strays(controls.reads, absent, pool), reagents, in_mocks)
    return background, Evidence(of_mocks, of_blanks, verdicts)

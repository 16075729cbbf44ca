"""Tell cross-talk from reagent reads, in blanks and in the mocks' foreign reads.

Cross-talk brings all of a donor's abundant taxa at once, so a low quantile of reads / donor
shows its rate. What stands well above that came from the reagents.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from biascal.models.default import priors
from biascal.models.default.libraries import Libraries
from biascal.models.default.screening import Verdict, median_efficiency
from biascal.models.default.strays import stray_profile
from biascal.simplex import Array, closure

FEWEST_BLANK_READS = 100
_FULL = 0.5  # of a blank's reads, from one donor
_MOCK_CROSS_TALK = 0.05  # the highest rate at which the plate is taken to leak into a mock
_BURSTY = 10  # the plate's many donors leak unevenly; one donor leaks within a factor of 4
_STEADY_SLOPE = 0.3
_MEMBER_RATES = np.r_[0, np.geomspace(1e-3, 1, 40)]  # reads per reagent read of foreign taxa


class Separated(NamedTuple):
    """Libraries by taxa: the reads that came from reagents, and those from other libraries."""

    reagent: Array
    cross_talk: Array


def weighted_quantile(values: Array, weights: Array, level: float) -> Array:
    """Along the last axis.

    >>> int(weighted_quantile(np.array([3, 1, 2]), np.array([5, 1, 1]), 0.5))
    3
    """
    weights = np.broadcast_to(weights, values.shape)
    return np.quantile(values, level, axis=-1, weights=weights, method="inverted_cdf")


def separate_mocks(reads: Array, nominal: Array, foreign: Array, pool: Array) -> Separated:
    """Split the mocks' reads of `foreign` taxa, given the plate's mean composition."""
    seen, depth = reads * foreign, reads.sum(axis=1, keepdims=True)
    donor = pool * foreign
    if not donor.any():
        return Separated(seen, seen)
    # The plate has one rate of cross-talk, which its cleanest mocks show best.
    rate = np.quantile(_plate_rate(seen, depth, donor), 0.25, method="lower")
    leak = min(rate, _MOCK_CROSS_TALK) * depth * donor
    varying = seen * ~_steady(reads, foreign)
    reagent = _excess(varying, leak, _BURSTY)
    # Where cross-talk explains most foreign reads, the rest are its bursts.
    reagent *= reagent.sum(axis=1, keepdims=True) > _FULL * varying.sum(axis=1, keepdims=True)
    in_members = _in_members(reads, nominal, reagent.sum(axis=1))
    return Separated(reagent + in_members, seen - reagent)


def _in_members(reads: Array, nominal: Array, level: Array) -> Array:
    """Reagent reads among the members' own, seen as a share that rises with each mock's `level`.

    Each member's rate is a posterior median, with most of the prior on none.
    """
    found, present = np.zeros(reads.shape), nominal > 0
    odds = level / (reads * present).sum(axis=1)
    if len(reads) < 3 or np.ptp(np.log(odds + 1e-3)) < np.log(5):
        return found
    # Against each mock's median member, in units of that member's ratio in the cleaner mocks.
    efficiency = median_efficiency(*(part[odds <= np.median(odds)] for part in (reads, nominal)))
    ratios = np.ma.masked_where(~present, (reads + 0.5) / (nominal * efficiency + ~present))
    own = np.ma.median(ratios, axis=1).filled(0)[:, None] * nominal * efficiency
    for member in np.flatnonzero(present.sum(axis=0) > 2):
        rows = present[:, member]
        seen = reads[rows, member] + 0.5
        residual = np.log(seen / (own[rows, member] + _MEMBER_RATES[:, None] * level[rows]))
        squares = np.var(residual, axis=1) * len(seen) + priors.NOISE_DF * priors.NOISE**2
        weight = softmax(-(len(seen) - 1 + priors.NOISE_DF) / 2 * np.log(squares))
        weight[0] *= (1 / priors.ALSO_REAL - 1) * (len(weight) - 1)
        rate = weighted_quantile(_MEMBER_RATES, weight, 0.5)
        found[:, member] = np.minimum(rate * level, reads[:, member])
    return found


def separate_blanks(
    blanks: Array, donors: Libraries, mocks: Array, known: Array
) -> tuple[Separated, list[Verdict]]:
    """Split the blanks' reads, and flag a blank that is empty or full of other libraries.

    `mocks` holds the members' shares in the first donors; `known` holds reagent reads found so
    far. A verdict's `other` is a row of `donors`.
    """
    if not len(blanks):
        return Separated(blanks, blanks), []
    depth = blanks.sum(axis=1)
    deep = depth >= FEWEST_BLANK_READS
    reagent, leaked, donor = _less_cross_talk(blanks, donors, mocks)
    flagged = leaked > _FULL

    # A sample with little input looks like a blank because it holds the same reagents. Other
    # blanks vouch for those taxa, and so does a share that rises as biomass falls.
    rising = rises_as_biomass_falls(donors)
    clean = np.nan_to_num(closure(np.vstack([reagent[deep & ~flagged], known]).sum(axis=0)))
    vouched = np.where(rising, blanks, np.minimum(blanks, 3 * clean * depth[:, None]))
    cleared = flagged & (donor >= len(mocks)) & (vouched.sum(axis=1) > _FULL * depth)
    flagged &= ~cleared
    reagent[flagged] = 0
    own = np.outer(cleared, clean > 0) | rising
    reagent = np.where(own, _excess(blanks, 0, 0), reagent) * deep[:, None]

    def judge(row: int) -> Verdict:
        if not deep[row]:
            return Verdict("warn", f"Almost empty ({depth[row]:.0f} reads): skipped.")
        if flagged[row]:
            reason = "Full of other libraries' reads, most like {other}. Those are not learned."
            return Verdict("fail", reason, int(donor[row]))
        share = reagent[row].sum() / depth[row]
        return Verdict("pass", f"{share:.0%} reagent reads; any others are cross-talk or rare.")

    verdicts = [judge(row) for row in range(len(blanks))]
    return Separated(reagent, (blanks - reagent) * deep[:, None]), verdicts


def biomass_correlation(plate: Libraries) -> Array:
    """Of each taxon's log share with log biomass, within batches; near -1 for a reagent.

    It is 0 without biomass.
    """
    plate = plate[plate.biomass > 0].spaced(500)
    if len(plate) < 3 or np.ptp(plate.biomass) == 0:
        return np.zeros(plate.reads.shape[1])
    centring = np.eye(len(plate)) - closure(plate.batch[:, None] == plate.batch)
    biomass = centring @ np.log(plate.biomass)
    shares = np.log(closure(plate.reads) + 1 / np.median(plate.depth)).T @ centring
    return shares @ biomass / (np.linalg.norm(shares, axis=1) * np.linalg.norm(biomass) + 1e-9)


def rises_as_biomass_falls(plate: Libraries) -> Array:
    """The taxa that do so strongly, and by more than chance."""
    return biomass_correlation(plate) < -max(0.5, 2.5 / np.sqrt((plate.biomass > 0).sum() + 1))


def _less_cross_talk(blanks: Array, donors: Libraries, mocks: Array) -> tuple[Array, Array, Array]:
    """Each blank's reagent reads, the share of it that leaked in, and its likeliest donor."""
    shares = closure(donors.reads)
    shares[: len(mocks)] = mocks
    likeness = np.sqrt(blanks) @ np.sqrt(shares).T
    # The plate is judged by its cleaner half, which owes least to the reagents.
    is_sample = np.arange(len(shares)) >= len(mocks)
    cleanness = donors.biomass if (donors.biomass > 0).any() else -likeness.sum(axis=0)
    ranked = cleanness[is_sample & ~np.isnan(cleanness)]
    cleaner = is_sample & ~(cleanness < (np.median(ranked) if len(ranked) else 0))
    pool = shares[cleaner if cleaner.any() else ~is_sample].mean(axis=0)

    depth = np.maximum(blanks.sum(axis=1, keepdims=True), 1)
    nearest = np.c_[np.argsort(-likeness, axis=1)[:, :3], likeness[:, : len(mocks)].argmax(axis=1)]
    rates = _leak_rate(blanks[:, None], depth[:, None], shares[nearest], 0.1)
    donor = nearest[np.arange(len(blanks)), rates.argmax(axis=1)]
    of_donor = rates.max(axis=1, keepdims=True) * depth * shares[donor]
    of_plate = _plate_rate(blanks, depth, pool)[:, None] * depth * stray_profile(pool)[:-1]
    reagent = np.minimum(_excess(blanks, of_donor, 4), _excess(blanks, of_plate, _BURSTY))

    leaking = np.maximum(of_donor, of_plate) >= 1
    # Among many taxa that leaked in, a few in excess are bursts of the same.
    bursts = (reagent > 0).sum(axis=1) <= ((blanks > 0) & leaking).sum(axis=1) / 10
    reagent[bursts] *= ~leaking[bursts]
    leaked = ((blanks - reagent) * leaking / depth).sum(axis=1)
    return reagent * ~_familiar(blanks / depth, pool), leaked, donor


def _familiar(blanks: Array, pool: Array) -> Array:
    """A few leaked molecules bring only the plate's abundant taxa, so no low quantile sees them.

    They show as much of the plate at about its own shares, beside far more enriched reagents.
    """
    enrichment = blanks / (pool + 1e-9)
    of_reagents = weighted_quantile(enrichment, blanks + 1e-300, 0.75)[:, None]
    familiar = (blanks > 0) & (enrichment < np.minimum(of_reagents / 10, 5))
    return familiar & (familiar @ pool > 0.3)[:, None] & (familiar.sum(axis=1) > 2)[:, None]


def _leak_rate(reads: Array, depth: Array, donor: Array, quantile: float) -> Array:
    ratios = (reads + 0.5) / np.maximum(depth * donor, 1e-30)
    return np.minimum(weighted_quantile(ratios, donor, quantile), 1)


def _plate_rate(reads: Array, depth: Array, pool: Array) -> Array:
    """The median rate, if the pool's other taxa came along too."""
    return np.minimum(_leak_rate(reads, depth, pool, 0.5), 5 * _leak_rate(reads, depth, pool, 0.1))


def _excess(reads: Array, leak: Array | float, factor: float) -> Array:
    return np.where(reads > factor * leak + 4, reads - leak, 0)


def _steady(reads: Array, foreign: Array) -> Array:
    """Taxa that keep step with the members as contamination grows: part of the mock itself."""
    odds = np.log((reads + 0.5) / reads[:, ~foreign].sum(axis=1, keepdims=True))
    level = np.log(np.exp(odds[:, foreign]).sum(axis=1))
    if len(reads) < 3 or np.ptp(level) < np.log(5):
        return np.zeros_like(foreign)
    slope = np.polyfit(level, odds, 1)[0]
    return (slope < _STEADY_SLOPE) & ((reads > 4).mean(axis=0) > 0.6)

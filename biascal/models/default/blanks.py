"""Tell cross-talk from reagent reads, in blanks and in the mocks' foreign reads.

Cross-talk brings all of a donor's abundant taxa at once, so its rate is a low quantile of
reads / donor. What stands well above that came from the reagents.
"""

from typing import NamedTuple

import numpy as np

from biascal.models.default.libraries import Libraries
from biascal.models.default.screening import Verdict
from biascal.simplex import Array, closure

FEWEST_BLANK_READS = 100
_FULL = 0.5  # of a blank's reads, from one donor
_MOCK_CROSS_TALK = 0.02  # at most this much of a mock is put down to cross-talk
_STEADY_SLOPE = 0.3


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


def separate_mocks(reads: Array, foreign: Array, pool: Array) -> Separated:
    """Split the mocks' reads of `foreign` taxa, given the plate's mean composition."""
    seen, depth = reads * foreign, reads.sum(axis=1, keepdims=True)
    donor = pool * foreign
    if not donor.any():
        return Separated(seen, seen)
    # The plate has one rate of cross-talk, which its cleanest mocks show best.
    rates = _leak_rate(seen, depth, donor)
    rate = min(np.quantile(rates, 0.25, method="lower"), _MOCK_CROSS_TALK / donor.sum())
    reagent = _excess(seen, rate * depth * donor) * ~_steady(reads, foreign)
    return Separated(reagent, seen - reagent)


def separate_blanks(
    blanks: Array, donors: Libraries, mocks: Array, known: Array
) -> tuple[Separated, list[Verdict]]:
    """Split the blanks' reads, and flag a blank that is empty or full of another library.

    `mocks` holds the members' shares in the first donors; `known` holds reagent reads found so
    far. A verdict's `other` is a row of `donors`.
    """
    shares = closure(donors.reads)
    shares[: len(mocks)] = mocks
    # A library with little input looks like a blank because it holds the same reagents.
    able = np.ones(len(shares), bool)
    if (measured := ~np.isnan(donors.biomass)).any():
        able = ~(donors.biomass < np.median(donors.biomass[measured]))
        able[: len(mocks)] = True
    pool = shares[able].mean(axis=0)
    likeness = np.sqrt(blanks) @ np.sqrt(shares).T * able

    leak, best, full = np.zeros(blanks.shape), np.zeros(len(blanks), int), np.zeros(len(blanks))
    for row, reads in enumerate(blanks):
        nearest = [*np.argsort(-likeness[row])[:3], likeness[row, : len(mocks)].argmax()]
        sources = np.vstack([shares[nearest], pool])
        rates = np.minimum(_leak_rate(reads, reads.sum() + 1, sources), 1)
        leaks = rates[:, None] * reads.sum() * sources
        explained = (reads - _excess(reads, leaks)).sum(axis=1, where=leaks >= 1)
        leak[row], best[row] = leaks.max(axis=0), nearest[explained[:-1].argmax()]
        full[row] = explained.max() / max(reads.sum(), 1) * (rates.max() > _FULL / 4)

    deep = blanks.sum(axis=1) >= FEWEST_BLANK_READS
    flagged = deep & (full > _FULL)
    reagent = _excess(blanks, leak) * (deep & ~flagged)[:, None]
    # A blank that shares its taxa with clean blanks is clean; its "donor" is the contaminated one.
    clean = np.nan_to_num(closure(np.vstack([reagent, known]).sum(axis=0)))
    overlap = np.minimum(np.nan_to_num(closure(blanks)), 3 * clean).sum(axis=1)
    cleared = flagged & (best >= len(mocks)) & (overlap > _FULL)
    reagent[cleared] = _excess(blanks[cleared], 0) * (clean > 0)
    cross_talk = (blanks - reagent) * deep[:, None]

    def judge(row: int) -> Verdict:
        depth = blanks[row].sum()
        if not deep[row]:
            return Verdict("warn", f"blank with {depth:.0f} reads, too few to learn from; skipped")
        if flagged[row] and not cleared[row]:
            reason = f"blank is {full[row]:.0%} another library, most like {{other}}; left out"
            return Verdict("fail", reason, int(best[row]))
        share = reagent[row].sum() / depth
        return Verdict("pass", f"blank: {share:.0%} reagent reads, the rest cross-talk or too rare")

    return Separated(reagent, cross_talk), [judge(row) for row in range(len(blanks))]


def _leak_rate(reads: Array, depth: Array, donor: Array) -> Array:
    ratios = (reads + 1) / np.maximum(depth * donor, 1e-300)
    return weighted_quantile(ratios, donor, 0.1)


def _excess(reads: Array, leak: Array | float) -> Array:
    return np.where(reads > 4 * leak + 4, reads - leak, 0)


def _steady(reads: Array, foreign: Array) -> Array:
    """Taxa that keep step with the members as contamination grows: part of the mock itself."""
    odds = np.log((reads + 0.5) / reads[:, ~foreign].sum(axis=1, keepdims=True))
    level = np.log(np.exp(odds[:, foreign]).sum(axis=1))
    if len(reads) < 3 or np.ptp(level) < np.log(5):
        return np.zeros_like(foreign)
    slope = np.polyfit(level, odds, 1)[0]
    return (slope < _STEADY_SLOPE) & ((reads > 4).mean(axis=0) > 0.6)

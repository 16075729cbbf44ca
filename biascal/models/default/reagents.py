"""Reagent contaminants: a profile for each batch, at a level that grows as input falls."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from biascal.models.default import priors
from biascal.models.default.blanks import FEWEST_BLANK_READS, weighted_quantile
from biascal.models.default.libraries import Libraries
from biascal.simplex import Array, closure

_PRIOR_WEIGHT = 0.03  # the level expected from biomass counts as this much of the profile
_FEWEST_TO_REFUTE, _REFUTING_SLOPE = 12, 0.25


class ReagentReads(NamedTuple):
    """Samples by taxa: expected reagent reads, and the level as the other taxa show it."""

    expected: Array
    level: Array


@dataclass(frozen=True)
class Reagents:
    """What the blanks and the mocks' foreign reads taught.

    Attributes
    ----------
    profile
        Batches by taxa; the last row pools all batches, and serves a new one.
    also_real
        The chance that a sample truly holds each contaminant as well.
    unconfirmed
        Taxa that bounds allow for and estimates do not subtract: a blank held them but the samples
        do not at anything like that rate, or only their rise at low biomass speaks against them.
    scatter, burst
        The usual log-scale s.d. of a contaminant about its expectation, and the largest ratio.
    novel, novel_total, usual_novel
        How much of a sample's level one unlisted contaminant may add, what all of them may add
        together, and what they usually do.
    usual_share
        The reagent share of a library whose biomass is unknown.
    log_odds, slope, law_sd
        Log odds of reagent reads = log_odds - slope x log biomass; NaN without biomass.
    """

    profile: Array
    also_real: Array
    unconfirmed: Array
    scatter: float = priors.REAGENT_SCATTER
    burst: float = priors.REAGENT_BURST
    novel: float = priors.NOVEL_REAGENT
    novel_total: float = 2 * priors.NOVEL_REAGENT
    usual_novel: float = 0.0
    usual_share: float = 0.0
    log_odds: float = np.nan
    slope: float = np.nan
    law_sd: float = np.nan

    def reads(self, samples: Libraries, generous: bool = False) -> ReagentReads:
        """Judge each taxon by the other contaminants, so that a real one cannot erase itself.

        An estimate needs two thirds of the profile to show a level; a `generous` bound, half.
        """
        profile, depth = self.profile[samples.batch], samples.depth
        with np.errstate(divide="ignore", invalid="ignore"):
            by_law = self.log_odds - self.slope * np.log(samples.biomass)[:, None]
        known = np.isfinite(by_law)
        prior = depth * np.where(known, expit(by_law), self.usual_share)
        ceiling = depth * np.where(known, expit(by_law + 3 * self.law_sd), 1)

        capped = self._capped(samples.reads, profile, 0.5 if generous else 1 / 3)
        others = capped.sum(axis=1, keepdims=True) - capped + _PRIOR_WEIGHT * prior
        level = others / (profile.sum(axis=1, keepdims=True) - profile + _PRIOR_WEIGHT)
        level = np.minimum(level, ceiling)
        return ReagentReads(level * profile, level)

    def to_subtract(self, samples: Libraries, in_mocks: Array) -> Array:
        """Reagent reads for a point estimate: near the posterior median, which suits L1 error."""
        reads, (expected, level) = samples.reads, self.reads(samples)
        listed = self.explained(reads, expected, in_mocks) * ~self.unconfirmed
        # Rare contaminants come a molecule at a time, so no profile foresees them. Their usual
        # total is shared among the taxa that are small enough to be one.
        rest = (reads - listed) * (~in_mocks & (reads - listed < self.novel * level))
        part = self.usual_novel * level / (rest.sum(axis=1, keepdims=True) + 1e-300)
        return listed + np.minimum(part, 1) * rest

    def explained(self, reads: Array, expected: Array, surely_real: Array | bool = False) -> Array:
        """The reads that the profile accounts for: all of a taxon's, unless it is real as well."""
        real = np.where(surely_real, 1, self.chance_real(reads, expected))
        real = real**3 / (real**3 + (1 - real) ** 3)
        # Beside a real taxon: the median of the reagent's log-normal, given that it fits in.
        fits = ndtr(np.log((reads + 1e-9) / (expected + 1e-9)) / self.scatter)
        beside = expected * np.exp(self.scatter * ndtri(fits / 2))
        return real * beside + (1 - real) * reads

    def chance_real(self, reads: Array, expected: Array) -> Array:
        """Whether reads exceed the reagents' by more than scatter: spike against flat slab."""
        sd = np.sqrt(self.scatter**2 + 1 / (expected + 0.5))
        z = np.log((reads + 0.5) / (expected + 0.5)) / sd
        real = self.also_real * ndtr(z) / priors.REAL_LOG_RANGE
        reagent = (1 - self.also_real) * np.exp(-(z**2) / 2) / (sd * np.sqrt(2 * np.pi))
        return np.where(expected > 0, real / (real + reagent + 1e-300), 1)

    def _capped(self, reads: Array, profile: Array, quantile: float) -> Array:
        """The contaminants' reads, cut down where one stands far above that quantile of them."""
        listed = profile.any(axis=0)
        capped = np.zeros(reads.shape)
        if listed.any():
            seen, shares = reads[:, listed], profile[:, listed]
            ratios = (seen + 1) / np.maximum(shares, 1e-300)
            low = weighted_quantile(ratios, np.minimum(shares, 0.1) + 1e-300, quantile)
            most = np.exp(2 * self.scatter) * low[:, None] * shares
            capped[:, listed] = np.minimum(seen, most + 2 * np.sqrt(most))
        return capped


def fit_reagents(teachers: Libraries, share: Array, plate: Libraries, n_batches: int) -> Reagents:
    """Learn from the reagent reads of `teachers`, which are `share` of those libraries.

    The other libraries of the `plate` show how the level follows biomass.
    """
    weight = share * np.minimum(teachers.depth[:, 0] / (2 * FEWEST_BLANK_READS), 1)
    also_real = np.full(teachers.reads.shape[1], priors.ALSO_REAL)
    fit = Reagents(_profiles(teachers, weight, n_batches), also_real, also_real < 0)
    fit = _with_scatter(fit, teachers, weight, n_batches)

    expected = fit.reads(plate).expected
    shares = np.clip(expected.sum(axis=1) / plate.depth[:, 0], 1e-5, 0.99)
    fit = _with_law(replace(fit, usual_share=float(np.median(shares))), shares, plate.biomass)
    expected = fit.reads(plate).expected
    real = fit.chance_real(plate.reads, expected).mean(axis=0)
    also_real = np.clip(real, priors.ALSO_REAL, 1 - priors.ALSO_REAL)
    refuted = _refuted(closure(plate.reads), expected / plate.depth, 1 - shares)
    return replace(fit, also_real=also_real, unconfirmed=refuted)


def _refuted(seen: Array, expected: Array, own: Array) -> Array:
    """Regress each taxon's share on its `expected` reagent share, beside the specimen's `own`.

    A reagent has slope one. The slope's error is White's, as shares scatter unequally.
    """
    if len(own) < _FEWEST_TO_REFUTE:
        return np.zeros(seen.shape[1], bool)
    y, x = (part - np.outer(own, own @ part / (own @ own)) for part in (seen, expected))
    squares = (x**2).sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        slope = (x * y).sum(axis=0) / squares
        error = np.sqrt(((x * (y - slope * x)) ** 2).sum(axis=0)) / squares
    return slope + 3 * error < _REFUTING_SLOPE


def _profiles(teachers: Libraries, weight: Array, n_batches: int) -> Array:
    weighted = weight[:, None] * closure(teachers.reads)
    own = np.eye(n_batches + 1)[teachers.batch].T @ weighted
    # The pooled profile counts as a tenth of the best teacher.
    return closure(own + weight.max() / 10 * closure(weighted.sum(axis=0)))


def _with_scatter(fit: Reagents, teachers: Libraries, weight: Array, n_batches: int) -> Reagents:
    """Predict each teacher from the others, as a new sample's reagents will be."""
    rows = np.flatnonzero(teachers.depth[:, 0] >= FEWEST_BLANK_READS)
    rows = rows[np.argsort(-weight[rows], kind="stable")][:50]
    rows = rows[weight[rows] > weight.max() / 20]
    if len(rows) < 2:
        return fit
    seen = teachers.reads[rows]
    profile = np.empty_like(seen)
    for place, row in enumerate(rows):
        rest = np.arange(len(teachers)) != row
        profile[place] = _profiles(teachers[rest], weight[rest], n_batches)[teachers.batch[row]]
    level = np.maximum((seen * (profile > 0)).sum(axis=1, keepdims=True), 1)
    expected = level * profile
    telling = (expected >= 20) & (seen > 0)
    if not telling.any():
        return fit
    logs = np.log(seen[telling] / expected[telling])
    squares = np.maximum(logs**2 - 1 / expected[telling], 0).sum()
    scatter = np.sqrt((squares + fit.scatter**2) / (len(logs) + 1))
    burst = np.clip(np.exp(4 * scatter), 2, 2 * priors.REAGENT_BURST)
    unexplained = np.maximum(seen - burst * expected, 0) / level
    # Twice the worst that was seen, with the assumed amount counting as one more teacher.
    assumed = priors.NOVEL_REAGENT / len(rows)
    fit = replace(
        fit,
        scatter=float(np.clip(scatter, 0.1, 1.5)),
        burst=float(burst),
        novel=float(min(2 * unexplained.max() + assumed, 1)),
        novel_total=float(min(2 * unexplained.sum(axis=1).max() + 2 * assumed, 2)),
    )
    left = (seen - fit.explained(seen, expected)).sum(axis=1) / level[:, 0]
    return replace(fit, usual_novel=float(min(np.median(left), 1)))


def _with_law(fit: Reagents, shares: Array, biomass: Array) -> Reagents:
    """Theil and Sen's line through log odds against log biomass."""
    known = biomass > 0
    log_biomass, log_odds = np.log(biomass[known]), logit(shares[known])
    if len(np.unique(log_biomass)) < 3:
        return fit
    run, rise = (np.subtract.outer(axis, axis) for axis in (log_biomass, log_odds))
    slope = float(np.clip(-np.median(rise[run > 0] / run[run > 0]), 0, 1.5))
    intercepts = log_odds + slope * log_biomass
    sd = np.sqrt((np.var(intercepts) * known.sum() + 2) / known.sum())  # plus two unit squares
    return replace(fit, log_odds=float(np.median(intercepts)), slope=slope, law_sd=float(sd))

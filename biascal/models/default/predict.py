"""Calibrated shares with the default method's intervals, which are model-based."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from biascal.models.base import Prediction
from biascal.models.default.background import Reads
from biascal.models.default.band import share_band
from biascal.models.default.critical import normal_critical
from biascal.models.default.errors import (
    LogError,
    measurement_error,
    unmeasured_error,
    within_panel,
)
from biascal.models.default.fit import DefaultFit
from biascal.models.default.libraries import Libraries
from biascal.simplex import Array, closure

# How the chance of a miss is shared out. The abundant measured taxa decide a band's width, so
# they get most of it; unwanted reads get a quarter more, as the two seldom threaten one taxon.
_MAJOR, _MAJOR_BESIDE_UNMEASURED, _UNWANTED = 0.8, 0.5, 0.25
_MINOR_SHARE = 0.05  # of an even share of the panel


class Bands(NamedTuple):
    """For all taxa at once, for one taxon at a time, and for the panel alone (its columns)."""

    whole: Prediction
    taxon: Prediction
    panel: Prediction


def amounts(fit: DefaultFit, samples: Libraries) -> Array:
    """Estimated amounts, up to a factor for each sample."""
    return fit.background.own_reads(samples) / fit.efficiency(samples.batch)


def limited_reads(fit: DefaultFit, samples: Libraries, miss: float, at_once: bool) -> Reads:
    """Reads with limits on what is unwanted or missed, for one taxon or for all at once."""
    reads = fit.background.reads(samples, _UNWANTED * miss, at_once)
    return reads._replace(most_missed=reads.most_missed + 3 * fit.missed * samples.depth)


def alike(fit: DefaultFit, samples: Libraries) -> Iterator[tuple[Array, int, float]]:
    """Rows that share a batch and a factor on the noise, with those two."""
    kinds = np.c_[samples.batch, fit.noisier(samples)]
    for batch, noisier in np.unique(kinds, axis=0):
        yield (kinds == (batch, noisier)).all(axis=1), int(batch), noisier


def predict(fit: DefaultFit, samples: Libraries, level: float) -> Bands:
    """Each sample's result depends on its own reads, batch and biomass alone."""
    estimate = closure(amounts(fit, samples))
    in_panel = closure(estimate[:, fit.panel])
    whole, taxon = np.empty((2, 2, *estimate.shape))
    panel = np.empty((2, *in_panel.shape))
    for rows, batch, noisier in alike(fit, samples):
        ends = _bands(fit, samples[rows], estimate[rows], batch, noisier, 1 - level)
        whole[:, rows], taxon[:, rows], panel[:, rows] = ends

    one = around(estimate, *taxon)
    every = around(estimate, np.minimum(whole[0], one.lower), np.maximum(whole[1], one.upper))
    if len(fit.panel) == estimate.shape[1]:
        panel = np.array([every.lower, every.upper])[..., fit.panel]
    return Bands(every, one, around(in_panel, *panel))


def around(estimate: Array, lower: Array, upper: Array) -> Prediction:
    unread = np.isnan(estimate)
    lower, upper = np.minimum(lower, estimate), np.maximum(upper, estimate)
    return Prediction(estimate, np.where(unread, 0, lower), np.where(unread, 1, upper))


def _bands(
    fit: DefaultFit, samples: Libraries, estimate: Array, batch: int, noisier: float, miss: float
) -> list[tuple[Array, Array]]:
    panel, n_taxa, efficiency = fit.panel, estimate.shape[1], fit.efficiency(batch)
    errors = [measurement_error(fit, batch, noisier)]
    if len(panel) < n_taxa:
        errors.append(unmeasured_error(fit, batch))
    major = np.zeros(estimate.shape, bool)
    major[:, panel] = closure(estimate[:, panel]) >= _MINOR_SHARE / len(panel)
    mostly_measured = estimate[:, panel].sum(axis=1) > 0.99
    budget = np.where(mostly_measured, _MAJOR, _MAJOR_BESIDE_UNMEASURED)

    reads = limited_reads(fit, samples, miss, at_once=True)
    whole = _simultaneous(reads, efficiency, errors, major, budget, miss)
    singly = limited_reads(fit, samples, miss, at_once=False)
    criticals = [error.critical(1, 1 - miss) for error in errors]
    taxon = share_band(singly, efficiency, errors, criticals, normal_critical(1, 1 - miss))
    if len(panel) == n_taxa:
        return [whole, taxon, whole]
    reads = reads.columns(panel)
    errors, budget = [within_panel(errors[0], fit)], np.full(len(samples), _MAJOR)
    tight = _simultaneous(reads, efficiency[panel], errors, major[:, panel], budget, miss)
    return [whole, taxon, tight]


def _simultaneous(
    reads: Reads,
    efficiency: Array,
    errors: list[LogError],
    major: Array,
    budget: Array,
    miss: float,
) -> tuple[Array, Array]:
    """Šidák's rule within the major taxa and within the rest."""
    criticals = np.empty((len(errors) + 1, *major.shape))
    n_major = major.sum(axis=1)
    for count, share in np.unique(np.c_[n_major, budget], axis=0):
        rows = (n_major == count) & (budget == share)
        # Two shares that sum to one miss together.
        paired = count == 2 and share == _MAJOR
        no_rest = count == major.shape[1] and share == _MAJOR
        of_major = (max(count - paired, 1), 1 - (1 if no_rest else share) * miss)
        # Noise can push any taxon among the rest, so all of them count there.
        of_rest = (major.shape[1], 1 - (1 - share * (count > 0)) * miss)
        rules = [normal_critical, *(error.critical for error in errors)]
        for critical, rule in zip(criticals, rules, strict=True):
            critical[rows] = np.where(major[rows], rule(*of_major), rule(*of_rest))
    return share_band(reads, efficiency, errors, list(criticals[1:]), criticals[0])

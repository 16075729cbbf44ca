"""Ratios between taxa, fold changes between samples, and amounts; model-based, one at a time.

Efficiencies are those of `fit.efficiency`, the same for every library of a run, so they cancel
from a ratio's fold change.
"""

import numpy as np
from scipy.special import ndtri

from biascal.models.base import Prediction
from biascal.models.libraries import Libraries
from biascal.models.lognormal.draws import amount_draws
from biascal.models.lognormal.errors import UNSEEN, amount_limits
from biascal.models.lognormal.fit import LognormalFit
from biascal.simplex import Array

DRAWS = 2000


def _weights(fit: LognormalFit, samples: Libraries) -> Array:
    own = samples.table(fit.own_reads(samples)).toarray()
    return np.asarray(own / fit.efficiency(samples.batch))


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def ratios(fit: LognormalFit, samples: Libraries, reference: int, level: float) -> Prediction:
    """Each taxon over the `reference`. A zero above gives lower 0, and below gives upper inf."""
    cells, miss = fit.cells(samples, 1 - level), 1 - level
    by_cell, shared = np.zeros((4, len(cells.row))), np.zeros((len(samples), fit.n_taxa))
    for own, error in fit.by_run(samples, cells):
        by_cell[:, own] = amount_limits(cells[own], error, miss, cells.least[own])
        covariance, member = np.pad(error.covariance, (0, 1)), fit.member_of[reference]
        variance = np.diag(covariance) - 2 * covariance[member] + covariance[member, member]
        squares = error.critical(miss) ** 2 * variance.clip(0)
        shared[np.unique(cells.row[own])] = squares[fit.member_of[:-1]]

    listed = cells.column != UNSEEN
    low, down, high, up = limits = np.repeat(by_cell[:, ~listed, None], fit.n_taxa, axis=2)
    limits[:, cells.row[listed], cells.column[listed]] = by_cell[:, listed]
    below, weights = np.s_[:, [reference]], _weights(fit, samples)
    lower = low / high[below] / np.exp(np.sqrt(down**2 + up[below] ** 2 + shared))
    upper = high / low[below] * np.exp(np.sqrt(up**2 + down[below] ** 2 + shared))
    return _settled(weights / weights[below], lower, upper, reference)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def fold_changes(
    fit: LognormalFit,
    pair: Libraries,
    reference: int | None,
    level: float,
    rng: np.random.Generator,
) -> Prediction:
    """The second sample over the first: of shares, or of ratios to a `reference`."""
    seen = np.union1d(pair.column, np.array([] if reference is None else [reference], int))
    under = np.ones(len(seen), bool) if reference is None else seen == reference

    def change(weights: Array) -> Array:
        scaled = weights / weights[..., under].sum(axis=-1, keepdims=True)
        return np.asarray(scaled[..., 1, :] / scaled[..., 0, :])

    def dense(by_cell: Array) -> Array:
        return np.asarray(pair.table(by_cell)[:, seen].toarray())

    tail = (1 - level) / 2
    draws = np.log(change(amount_draws(fit, pair, DRAWS, rng, seen)))
    low, middle, high = np.quantile(draws, [tail, 0.5, 1 - tail], axis=0)
    # How far unwanted and undetected reads could move each cell, as a squared log.
    own, limits = dense(fit.own_reads(pair)), fit.background.own_limits(pair, tail, False)
    most = np.where(
        own > 0, dense(limits.most), np.maximum(dense(limits.most), pair.undetected[:, None])
    )
    falls = np.nan_to_num(np.log(np.minimum(dense(limits.least) / own, 1)) ** 2, nan=np.inf)
    rises = np.log(np.maximum((most + 0.5) / (own + 0.5), 1)) ** 2
    down, up = falls[1] + rises[0], rises[1] + falls[0]
    if reference is not None:
        down, up = down + up[under], up + down[under]
    found = np.full((3, fit.n_taxa), np.nan)
    found[0, seen] = change(
        dense(fit.amounts(pair)) if reference is None else _weights(fit, pair)[:, seen]
    )
    found[1, seen] = np.exp(middle - np.sqrt((middle - low) ** 2 + down))
    found[2, seen] = np.exp(middle + np.sqrt((high - middle) ** 2 + up))
    return _settled(found[0], found[1], found[2], reference)


def amounts(
    fit: LognormalFit,
    samples: Libraries,
    known: Array,
    spike: int | None,
    error: float,
    level: float,
) -> Prediction:
    """From each sample's `known` amount of the `spike` or, with none, its total load."""
    if spike is None:
        unit = fit.predict(samples, level).dense(fit.n_taxa, at_once=False)
    else:
        unit = ratios(fit, samples, spike, level)
    return _times(unit, known[:, None], error, level)


def amount_changes(
    fit: LognormalFit,
    pair: Libraries,
    known: Array,
    spike: int | None,
    error: float,
    level: float,
    rng: np.random.Generator,
) -> Prediction:
    """The second sample's `amounts` over the first's."""
    unit = fold_changes(fit, pair, spike, level, rng)
    return _times(unit, known[1] / known[0], np.sqrt(2) * error, level)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def _times(quantity: Prediction, factor: Array, log_sd: float, level: float) -> Prediction:
    """Multiply by a measured `factor`, such as a load, whose own error joins the bounds."""
    margin, estimate = ndtri((1 + level) / 2) * log_sd, quantity.estimate
    ends = []
    for sign, end in ((-1, quantity.lower), (1, quantity.upper)):
        joined = estimate * np.exp(sign * np.hypot(np.log(end / estimate), margin))
        ends.append(np.where(estimate > 0, joined, end * np.exp(sign * margin)) * factor)
    return Prediction(estimate * factor, *ends)


def _settled(estimate: Array, lower: Array, upper: Array, reference: int | None) -> Prediction:
    estimate = np.where(np.isinf(estimate), np.nan, estimate)
    lower = np.fmin(np.where(np.isnan(lower), 0, lower), estimate)
    upper = np.fmax(np.where(np.isnan(upper), np.inf, upper), estimate)
    if reference is not None:
        lower[..., reference] = upper[..., reference] = estimate[..., reference] = 1
    return Prediction(estimate, lower, upper)

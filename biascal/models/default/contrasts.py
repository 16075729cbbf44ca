"""Ratios between taxa, fold changes between samples, and amounts; model-based, one at a time."""

import numpy as np

from biascal.models.base import Prediction
from biascal.models.default.critical import normal_critical
from biascal.models.default.draws import amount_draws
from biascal.models.default.errors import measurement_error, unmeasured_error
from biascal.models.default.fit import DefaultFit
from biascal.models.default.libraries import Libraries
from biascal.models.default.predict import alike, amounts, limited_reads, predict
from biascal.simplex import Array

DRAWS = 2000


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def ratios(fit: DefaultFit, samples: Libraries, reference: int, level: float) -> Prediction:
    """Each taxon over the `reference` taxon. A zero above gives lower 0, below gives upper inf."""
    squares = np.zeros(samples.reads.shape)
    for rows, batch, noisier in alike(fit, samples):
        for error in (measurement_error(fit, batch, noisier), unmeasured_error(fit, batch)):
            squares[rows] += error.critical(1, level) ** 2 * error.against(reference)
    reads = limited_reads(fit, samples, 1 - level, at_once=False)
    lowest, low, high, highest = reads.limits(normal_critical(1, level))
    high, below = np.maximum(high, 0.5), np.s_[:, [reference]]
    falls, rises = np.log(lowest / low) ** 2, np.log(highest / high) ** 2
    scale = fit.efficiency(samples.batch)[below] / fit.efficiency(samples.batch)
    lower = scale * low / high[below] / np.exp(np.sqrt(squares + falls + rises[below]))
    upper = scale * high / low[below] * np.exp(np.sqrt(squares + rises + falls[below]))
    weights = amounts(fit, samples)
    return _settled(weights / weights[below], lower, upper, reference)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def fold_changes(
    fit: DefaultFit, pair: Libraries, reference: int | None, level: float, rng: np.random.Generator
) -> Prediction:
    """The second sample over the first: of shares, or of ratios to a `reference` taxon."""

    def change(weights: Array) -> Array:
        under = weights.sum(axis=-1) if reference is None else weights[..., reference]
        scaled = weights / under[..., None]
        return scaled[..., 1, :] / scaled[..., 0, :]

    tail = (1 - level) / 2
    draws = np.log(change(amount_draws(fit, pair, DRAWS, rng)))
    low, middle, high = np.quantile(draws, [tail, 0.5, 1 - tail], axis=0)
    # How far unwanted and missed reads could move each cell, as a squared log.
    reads, own = limited_reads(fit, pair, 1 - level, at_once=False), fit.background.own_reads(pair)
    falls = np.log(np.maximum(reads.seen - reads.most_reagent - reads.most_stray, 0) / own) ** 2
    rises = np.log((reads.seen - reads.least_reagent + reads.most_missed + 0.5) / (own + 0.5)) ** 2
    down, up = falls[1] + rises[0], rises[1] + falls[0]
    if reference is not None:
        down, up = down + up[reference], up + down[reference]
    lower = np.exp(middle - np.sqrt((middle - low) ** 2 + down))
    upper = np.exp(middle + np.sqrt((high - middle) ** 2 + up))
    return _settled(change(amounts(fit, pair)), lower, upper, reference)


def amounts_from(
    fit: DefaultFit, samples: Libraries, known: Array, spike: int | None, error: float, level: float
) -> Prediction:
    """From each sample's `known` amount of the `spike` or, with none, its total load."""
    unit = (
        predict(fit, samples, level).taxon if spike is None else ratios(fit, samples, spike, level)
    )
    return _times(unit, known[:, None], error, level)


def amount_changes(
    fit: DefaultFit,
    pair: Libraries,
    known: Array,
    spike: int | None,
    error: float,
    level: float,
    rng: np.random.Generator,
) -> Prediction:
    """The second sample's `amounts_from` over the first's."""
    unit = fold_changes(fit, pair, spike, level, rng)
    return _times(unit, known[1] / known[0], np.sqrt(2) * error, level)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def _times(quantity: Prediction, factor: Array, log_sd: float, level: float) -> Prediction:
    """Multiply by a measured `factor`, whose own error joins the bounds on the log scale."""
    reach, estimate = normal_critical(1, level) * log_sd, quantity.estimate
    ends = []
    for sign, end in ((-1, quantity.lower), (1, quantity.upper)):
        joined = estimate * np.exp(sign * np.hypot(np.log(end / estimate), reach))
        ends.append(np.where(estimate > 0, joined, end * np.exp(sign * reach)) * factor)
    return Prediction(estimate * factor, *ends)


def _settled(estimate: Array, lower: Array, upper: Array, reference: int | None) -> Prediction:
    estimate = np.where(np.isinf(estimate), np.nan, estimate)
    lower = np.fmin(np.where(np.isnan(lower), 0, lower), estimate)
    upper = np.fmax(np.where(np.isnan(upper), np.inf, upper), estimate)
    if reference is not None:
        lower[..., reference] = upper[..., reference] = estimate[..., reference] = 1
    return Prediction(estimate, lower, upper)

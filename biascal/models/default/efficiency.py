r"""Efficiencies from controls: a mixed model on the log scale, with Poisson counts.

A control of batch b holds :math:`p_i` of taxon i and yields Poisson reads with log mean
:math:`a + \log p_i + \beta_i + \delta_{bi} + \epsilon_i`. The counts are linearised at their
conditional mode, so a zero is a low count and needs no pseudocount.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from biascal.models.default import priors
from biascal.models.default.noise import Noise, Residuals, assumed_noise, overall_noise, pool_noise
from biascal.simplex import Array

_MOST_STEPS = 40
_TOLERANCE = 2e-3
# The prior on an efficiency steadies taxa with few reads, and fades once a taxon has this many.
_FEW_READS = 25


@dataclass(frozen=True)
class Efficiencies:
    """The fit for the controls' members. The last batch stands for any that has no control.

    Attributes
    ----------
    log_mean, covariance
        Log efficiencies of each batch, centred within each `group`, and their covariance.
    nominal_covariance
        What error in the nominal values adds; it is the same error in every batch.
    noise_share
        The part of a new sample's variance that scales with the estimated noise.
    group
        Members with the same number are connected through the controls.
    spread, spread_df
        Each batch's variance of log efficiencies between taxa, and its degrees of freedom.
    batch_sd_weight
        The probability of each value of `priors.BATCH_SD`.
    """

    log_mean: Array
    covariance: Array
    nominal_covariance: Array
    noise: Noise
    noise_share: Array
    group: Array
    spread: Array
    spread_df: float
    batch_sd_weight: Array

    @property
    def batch_variance(self) -> float:
        """The variance of a log efficiency between batches."""
        return float(self.batch_sd_weight @ priors.BATCH_SD**2)


class _Posterior(NamedTuple):
    mean: Array
    covariance: Array
    evidence: Array
    departure: Array  # per batch: squared distance from the common efficiencies, in batch s.d.
    departure_df: Array


def fit_efficiencies(
    reads: Array, nominal: Array, used: Array, batch: Array, noisier: Array, nominal_error: float
) -> Efficiencies:
    """Fit controls by members, of which only the `used` cells count.

    `batch` numbers the controls 0, 1, ..., and `noisier` multiplies each one's noise variance.
    """
    n_batches, n_taxa = batch.max() + 2, reads.shape[1]
    in_batch = np.eye(n_batches)[batch].T
    group = connected_components(used.T.astype(float) @ used, directed=False)[1]
    same_group = group[:, None] == group
    centring = np.eye(n_taxa) - same_group / same_group.sum(axis=1)
    offset = np.log(np.where(used, nominal, 1))
    fading = np.minimum(1 + (reads * used).sum(axis=0) / _FEW_READS, 1000)

    noise = assumed_noise(n_batches, n_taxa)
    latent = np.log(reads + 0.5)
    mean, looseness = np.zeros((n_batches, n_taxa)), np.ones(n_batches)
    spread = np.full(n_batches, priors.SPREAD**2)
    for _ in range(_MOST_STEPS):
        expected, variance = np.exp(latent), noise.variance[batch] * noisier[:, None]
        working = latent + (reads - expected) / expected - offset
        weight = used / (variance + 1 / expected)
        precision = batch_precision(weight, in_batch)
        score = in_batch @ (weight * less_depth(working, weight))
        prior = spread[-1] * fading
        posterior, batch_sd_weight = _average_over_pooling(precision, score, prior, looseness)

        fits = [posterior] * 3
        if n_batches > 2:  # also with each batch on its own, and with all alike
            fits[1:] = [_solve(precision, score, prior, np.full(n_batches, v)) for v in (100, 0)]
        found = [_residuals(fit, working, weight, variance, batch) for fit in fits]
        pooling, within, total = (Residuals(sq / noisier[:, None], df) for sq, df in found)
        level = overall_noise(within, total, n_batches - 1)
        pooled = pool_noise(level, pooling, batch, in_batch @ within.df.sum(axis=1) > 0.5)
        residual = less_depth(working - posterior.mean[batch], weight)
        target = offset + working - residual + variance * weight * residual
        step = np.where(used, np.clip(target - latent, -1.5, 1.5), 0)
        centred = posterior.mean @ centring
        moves = (step, centred - mean, np.log(pooled.variance / noise.variance) / 2)
        latent, mean, noise = latent + step, centred, pooled
        # A batch unlike the rest, such as another protocol, is pooled less than they are.
        looseness *= (priors.NOISE_DF + posterior.departure) / (
            priors.NOISE_DF + posterior.departure_df
        )
        looseness = np.clip(looseness, 1, 100)
        spread, spread_df = _spread(mean, posterior.covariance, centring, prior, group)
        if max(np.abs(move).max() for move in moves) < _TOLERANCE:
            break

    batch_variance = batch_sd_weight @ priors.BATCH_SD**2
    covariance = centring @ posterior.covariance @ centring
    if n_batches == 2:  # the one batch and a new one each depart from the common efficiencies
        covariance[-1] += 2 * batch_variance * centring
    carried = np.zeros((n_taxa, n_taxa))
    if nominal_error:
        between = looseness * batch_variance * (n_batches > 2)
        carried = _nominal_covariance(nominal, weight, in_batch, prior, between)
    carried = nominal_error**2 * centring @ carried @ centring
    share = _noise_share(noise.variance, weight, batch, covariance, carried)
    return Efficiencies(
        mean, covariance, carried, noise, share, group, spread, spread_df, batch_sd_weight
    )


def less_depth(values: Array, weight: Array) -> Array:
    """Remove each control's own level, which reflects only how deeply it was read."""
    return values - (weight * values).sum(axis=1, keepdims=True) / _row_total(weight)


def _row_total(weight: Array) -> Array:
    return np.maximum(weight.sum(axis=1, keepdims=True), 1e-300)


def batch_precision(weight: Array, in_batch: Array) -> Array:
    """Each batch's information about its log efficiencies."""
    scaled = weight / np.sqrt(_row_total(weight))
    blocks = [(weight[rows > 0], scaled[rows > 0]) for rows in in_batch]
    return np.array([np.diag(own.sum(axis=0)) - level.T @ level for own, level in blocks])


def _eliminate_batches(precision: Array, prior: Array, between: Array) -> tuple[Array, Array]:
    """How far each batch follows the common efficiencies, and the covariance of those."""
    follow = np.linalg.inv(np.eye(len(prior)) + between[:, None, None] * precision)
    return follow, np.linalg.inv(np.diag(1 / prior) + (precision @ follow).sum(axis=0))


def _solve(precision: Array, score: Array, prior: Array, between: Array) -> _Posterior:
    follow, common_covariance = _eliminate_batches(precision, prior, between)
    own = np.einsum("bij,bj->bi", follow, score)
    common = common_covariance @ own.sum(axis=0)
    mean = follow @ common + between[:, None] * own
    covariance = follow @ common_covariance @ follow + between[:, None, None] * follow
    log_volume = np.linalg.slogdet(follow)[1].sum() + np.linalg.slogdet(common_covariance)[1]
    evidence = (log_volume + between @ (own * score).sum(axis=1) + common @ own.sum(axis=0)) / 2
    departure = ((mean - common) ** 2).sum(axis=1) / np.maximum(between, 1e-12)
    return _Posterior(
        mean, covariance, evidence, departure, len(prior) - np.einsum("bii->b", follow)
    )


def _average_over_pooling(
    precision: Array, score: Array, prior: Array, looseness: Array
) -> tuple[_Posterior, Array]:
    """Average the posterior over the s.d. between batches, which one batch cannot inform."""
    if len(precision) == 2:
        return _solve(precision, score, prior, np.zeros(2)), softmax(0 * priors.BATCH_SD)
    fits = [_solve(precision, score, prior, looseness * sd**2) for sd in priors.BATCH_SD]
    weight = softmax([fit.evidence for fit in fits])
    average = _Posterior(*(np.average(part, 0, weight) for part in zip(*fits, strict=True)))
    gaps = np.array([fit.mean - average.mean for fit in fits])
    between_fits = np.einsum("g,gbi,gbj->bij", weight, gaps, gaps)
    return average._replace(covariance=average.covariance + between_fits), weight


def _residuals(
    fit: _Posterior, working: Array, weight: Array, variance: Array, batch: Array
) -> Residuals:
    """Each cell's squared residual and degrees of freedom, as restricted likelihood has them."""
    residual, share = less_depth(working - fit.mean[batch], weight), weight / _row_total(weight)
    fitted_variance = np.empty_like(weight)
    for number, block in enumerate(fit.covariance):
        rows = batch == number
        with_level = share[rows] @ block
        of_level = (share[rows] * with_level).sum(axis=1, keepdims=True)
        fitted_variance[rows] = np.diag(block) - 2 * with_level + of_level
    free = np.clip(1 - share - weight * fitted_variance, 0, 1)
    information = (variance * weight) ** 2  # near zero where counting noise hides the rest
    return Residuals(information * variance * weight * residual**2, information * free)


def _spread(
    mean: Array, covariance: Array, centring: Array, prior: Array, group: Array
) -> tuple[Array, float]:
    uncertain = (centring @ covariance[-1] * centring).sum(axis=1)
    in_company = np.bincount(group)[group] > 1
    measured = np.clip(np.diag(centring) - uncertain / prior, 0, 1) @ in_company
    df = priors.SPREAD_DF + float(measured)
    spread = (priors.SPREAD_DF * priors.SPREAD**2 + (mean**2).sum(axis=1)) / df
    spread[-1] = spread[:-1].mean()
    return spread, df


def _nominal_covariance(
    nominal: Array, weight: Array, in_batch: Array, prior: Array, between: Array
) -> Array:
    """Carry a unit error in each distinct composition through to the estimates."""
    follow, common_covariance = _eliminate_batches(
        batch_precision(weight, in_batch), prior, between
    )
    composition = np.unique(nominal.round(9), axis=0, return_inverse=True)[1]
    total = np.zeros_like(follow)
    for number in range(composition.max() + 1):
        own = follow @ batch_precision(weight, in_batch * (composition == number))
        effect = follow @ common_covariance @ own.sum(axis=0) + between[:, None, None] * own
        total += effect @ effect.mT
    return total[:-1].mean(axis=0)


def _noise_share(
    variance: Array, weight: Array, batch: Array, covariance: Array, carried: Array
) -> Array:
    total = np.maximum(weight.sum(axis=0), 1e-300)
    from_noise = (variance[batch] * weight**2).sum(axis=0) / total
    estimation = np.einsum("bii->bi", covariance)
    return (variance + from_noise * estimation) / (variance + estimation + np.diag(carried))

"""Log-scale noise, pooled over batches and taxa as far as the residuals allow."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, polygamma, softmax

from biascal.models.default import priors
from biascal.simplex import Array, centre

_LOG_VARIANCE = np.linspace(-10, 2, 1201)
_DF = np.geomspace(priors.NOISE_DF, 1e4, 200)


class Residuals(NamedTuple):
    """Controls by taxa: each squared residual, and its share of a degree of freedom."""

    squares: Array
    df: Array


class Level(NamedTuple):
    """The overall variance, its degrees of freedom, and those that came from replicates."""

    variance: float
    df: float
    replicate_df: float


@dataclass(frozen=True)
class Noise:
    """Variances (batches by taxa), and Student's degrees of freedom for each batch.

    Attributes
    ----------
    typical
        A batch's variance for a taxon that no control holds.
    scale
        Student's squared scale over the variance: unequal noise adds tails, not variance.
    replicate_df
        How much replicates within batches said about the noise; with none, it is assumed.
    """

    variance: Array
    typical: Array
    df: Array
    scale: Array
    replicate_df: float


def assumed_noise(n_batches: int, n_taxa: int) -> Noise:
    """The noise before any replicate is seen."""
    typical = np.full(n_batches, priors.NOISE**2)
    variance = np.outer(typical, np.ones(n_taxa))
    return Noise(variance, typical, np.full(n_batches, priors.NOISE_DF), np.ones(n_batches), 0.0)


def overall_noise(within: Residuals, total: Residuals, n_batches: int) -> Level:
    """The noise variance, from residuals within batches and about efficiencies common to all.

    Controls in different batches differ by noise and by batch. Without replicates in a batch
    the two cannot be told apart, so every split of that difference is weighed by its prior.
    """
    squares, df = (part.sum() for part in within)
    between_squares = max(total.squares.sum() - squares, 0)
    between_df = max(total.df.sum() - df, 0)
    assumed_df = max(priors.NOISE_DF - df, 0)
    floor = priors.NOISE_FLOOR_SQUARES * min(df, 1)
    squares, known_df = squares + floor + assumed_df * priors.NOISE**2, df + assumed_df
    if between_df < 0.01:
        return Level(squares / known_df, known_df, df)

    replicates = 1 + df / between_df * (1 - 1 / n_batches)
    between = np.exp(_LOG_VARIANCE) + replicates * priors.BATCH_SD[:, None] ** 2
    deviance = known_df * _LOG_VARIANCE + squares * np.exp(-_LOG_VARIANCE)
    deviance = deviance + between_df * np.log(between) + between_squares / between
    weight = softmax(-deviance / 2).sum(axis=0)
    mean = weight @ _LOG_VARIANCE
    # The scaled inverse chi-square with the same mean and variance on the log scale.
    matched = np.interp(-weight @ (_LOG_VARIANCE - mean) ** 2, -polygamma(1, _DF / 2), _DF)
    variance = np.exp(mean + digamma(matched / 2) - np.log(matched / 2))
    return Level(variance, min(matched, known_df + between_df), df)


def pool_noise(level: Level, residuals: Residuals, batch: Array, replicated: Array) -> Noise:
    """Variance = overall level x batch factor x taxon factor; `replicated` is by batch."""
    (squares, df), n_batches = residuals, len(replicated)
    relative = squares * (df.sum() + 1) / (squares.sum() + level.variance)
    by_batch = np.bincount(batch, relative.sum(axis=1), n_batches)
    batch_factor, batch_doubt = _moderate(by_batch, np.bincount(batch, df.sum(axis=1), n_batches))
    if n_batches == 2:  # the only batch's noise is the overall noise
        batch_factor[0], batch_doubt[0] = 1, 0
    relative = relative / batch_factor[batch, None]
    taxon_factor, taxon_doubt = _moderate(relative.sum(axis=0), df.sum(axis=0))
    relative = relative / taxon_factor
    # A last, empty group stands for the next sample, whose own scale is unknown.
    _, sample_doubt = _moderate(np.append(relative.sum(axis=1), 0), np.append(df.sum(axis=1), 0))

    # Reciprocal degrees of freedom add, as the variances of independent log scales do.
    doubt = 1 / level.df + (batch_doubt + taxon_doubt.mean() + sample_doubt[-1])
    typical = level.variance * batch_factor
    if known := replicated.sum():
        # One quiet run does not vouch for the next: the assumed noise counts as one more run.
        doubted = np.maximum(typical, (known * typical + priors.NOISE**2) / (known + 1))
        typical = np.where(replicated, typical, doubted)
    predictive_df = np.maximum(1 / doubt, priors.NOISE_DF)
    scale = 1 - 2 * (1 / predictive_df - 1 / level.df)
    return Noise(np.outer(typical, taxon_factor), typical, predictive_df, scale, level.replicate_df)


def noise_growth(reads: Array, nominal: Array, used: Array, batch: Array, odds: Array) -> float:
    """How fast the noise variance grows with the controls' reagent `odds`: a posterior mean."""
    with np.errstate(divide="ignore"):
        ratios = np.nan_to_num(centre(np.where(used, np.log((reads + 0.5) / nominal), np.nan)))
    same_batch = batch[:, None] == np.unique(batch)
    deviance = []
    for growth in priors.NOISE_GROWTH:
        factor = 1 + growth * odds[:, None]
        weight = used / (factor + 1 / (priors.NOISE**2 * (reads + 0.5)))
        total = np.maximum(same_batch.T @ weight, 1e-9)
        residual = ratios - same_batch @ (same_batch.T @ (weight * ratios) / total)
        fitted = total > 1e-9
        df, squares = used.sum() - fitted.sum(), (weight * residual**2).sum()
        volume = np.log(total[fitted]).sum() - np.log(weight[used]).sum()
        deviance.append(df * np.log(squares + priors.NOISE_FLOOR_SQUARES) + volume)
    return float(softmax(-np.array(deviance) / 2) @ priors.NOISE_GROWTH)


def _moderate(squares: Array, df: Array) -> tuple[Array, Array]:
    """Shrink each group's variance ratio towards 1; also return its reciprocal df.

    The ratios are inverse-gamma with mean 1, and their own degrees of freedom are averaged over.
    """
    prior_df = priors.HETEROGENEITY_DF[:, None]
    prior_squares = prior_df - 2
    evidence = (
        gammaln((prior_df + df) / 2)
        - gammaln(prior_df / 2)
        + prior_df / 2 * np.log(prior_squares)
        - (prior_df + df) / 2 * np.log(prior_squares + squares)
    )
    weight = softmax(evidence.sum(axis=1))
    return weight @ ((prior_squares + squares) / (prior_squares + df)), weight @ (
        1 / (prior_df + df)
    )

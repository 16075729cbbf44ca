"""Proved bounds on a binomial probability, by inverting Chernoff's inequality."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit

from biascal.simplex import Array

_OUTWARD = 1e-9  # in log odds: far above the rounding error, far below anything measurable
_MAX_STEPS = 60


def kl_interval(successes: ArrayLike, trials: ArrayLike, tail: float) -> tuple[Array, Array]:
    r"""All :math:`t` with :math:`n\,d(k/n \Vert t) \le \log(1/\text{tail})`, rounded outward.

    Each end fails with probability at most `tail`. No trials give [0, 1].

    >>> [round(float(end), 4) for end in kl_interval(0, 10, 0.05)]  # 1 - 0.05 ** (1 / 10)
    [0.0, 0.2589]
    """
    if not 0 < tail < 1:
        raise ValueError(f"tail must lie between 0 and 1, got {tail}")
    hits, trials = np.broadcast_arrays(np.asarray(successes, float), np.asarray(trials, float))
    if not np.all((hits >= 0) & (hits <= trials)):
        raise ValueError("successes must lie between zero and the number of trials")
    lower = expit(_lowest_log_odds(hits, trials - hits, -np.log(tail)))
    upper = expit(-_lowest_log_odds(trials - hits, hits, -np.log(tail)))
    return np.nextafter(lower, 0), np.nextafter(upper, 1)


def share_intervals(counts: Array, tail: float) -> tuple[Array, Array]:
    """`kl_interval` for each taxon's share of its sample's reads."""
    return kl_interval(counts, counts.sum(axis=-1, keepdims=True), tail)


def _lowest_log_odds(hits: Array, misses: Array, limit: float) -> Array:
    log_odds = np.full(hits.shape, -np.inf)
    certain = (hits > 0) & (misses == 0)
    log_odds[certain] = -np.log(np.expm1(limit / hits[certain]))
    mixed = (hits > 0) & (misses > 0)
    log_odds[mixed] = _newton(hits[mixed], misses[mixed], limit)
    return log_odds - _OUTWARD


def _newton(hits: Array, misses: Array, limit: float) -> Array:
    """The divergence is convex in the log odds, so every Newton step lands outside the root."""
    trials = hits + misses
    log_share, log_rest = -np.log1p(misses / hits), -np.log1p(hits / misses)
    log_odds = log_share - log_rest - np.sqrt(2 * limit * (1 / hits + 1 / misses))
    for _ in range(_MAX_STEPS):
        log_hit, log_miss = log_expit(log_odds), log_expit(-log_odds)
        excess = hits * (log_share - log_hit) + misses * (log_rest - log_miss) - limit
        step = excess / (trials * np.exp(log_hit) - hits)
        log_odds -= step
        if np.all(np.abs(step) < 1e-7):  # what remains is of the order of its square
            break
    return log_odds

"""What common analyses conclude about two groups, as a function of the efficiencies."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform
from scipy.special import entr, softmax, stdtr

from biascal.simplex import Array, centre

PSEUDOCOUNT = 0.5  # added to reads before any efficiency divides them, which keeps ratios invariant
_PERMUTATIONS = 199


class Finding(NamedTuple):
    """An effect, second group against first, and its p-value; NaN if a group has one sample."""

    effect: Array
    p_value: Array


def shannon(shares: Array) -> Array:
    """Shannon's entropy, in natural logs.

    >>> float(shannon(np.array([0.5, 0.5, 0])).round(3))
    0.693
    """
    return entr(shares).sum(axis=-1)


def simpson(shares: Array) -> Array:
    """The chance that two cells belong to different taxa."""
    return 1 - (shares**2).sum(axis=-1)


def bray_curtis(shares: Array) -> Array:
    """Between all samples; half of the L1 distance."""
    return squareform(pdist(shares, "cityblock")) / 2


def aitchison(logs: Array) -> Array:
    """Between all samples, from the logs of their amounts."""
    return squareform(pdist(centre(logs)))


def mean_difference(values: Array, second: Array, influence: Array | None = None) -> Finding:
    """Welch's test, on `values` or on the samples' `influence` on a statistic of them."""
    effect = values[second].mean(axis=0) - values[~second].mean(axis=0)
    groups = [(values if influence is None else influence)[rows] for rows in (second, ~second)]
    if min(map(len, groups)) < 2:
        return Finding(effect, np.full_like(effect, np.nan))
    parts = [np.var(group, axis=0, ddof=1) / len(group) + 1e-24 for group in groups]
    df = sum(parts) ** 2 / sum(p**2 / (len(g) - 1) for p, g in zip(parts, groups, strict=True))
    return Finding(effect, 2 * stdtr(df, -np.abs(effect) / np.sqrt(sum(parts))))


def share_changes(logs: Array, second: Array) -> Finding:
    """Log fold changes of shares between the groups' centres (closed geometric means)."""
    means = np.array([logs[~second].mean(axis=0), logs[second].mean(axis=0)])
    centres, group = softmax(means, axis=1), second.astype(int)
    influence = logs - (logs * centres[group]).sum(axis=1, keepdims=True)
    return mean_difference(np.log(centres)[group], second, influence)


def ratio_changes(logs: Array, second: Array, reference: int | None) -> Finding:
    """Log fold changes of ratios to a taxon, or to the geometric mean of all taxa."""
    return mean_difference(
        centre(logs) if reference is None else logs - logs[:, [reference]], second
    )


def shuffled_groups(second: Array, rng: np.random.Generator) -> Array:
    """The true labels, then permutations of them, one to a row."""
    return np.vstack([second, rng.permuted(np.tile(second, (_PERMUTATIONS, 1)), axis=1)])


def separation(distances: Array, labels: Array) -> Finding:
    """The mean distance between groups, and PERMANOVA's p-value over `shuffled_groups`."""
    second, squares = labels[0], distances**2
    effect = distances[np.ix_(second, ~second)].mean()
    if min(second.sum(), (~second).sum()) < 2:
        return Finding(effect, np.asarray(np.nan))
    parts = [((rows @ squares) * rows).sum(axis=1) / rows[0].sum() for rows in (labels, ~labels)]
    within = parts[0] + parts[1]
    return Finding(effect, (within <= within[0] * (1 + 1e-9)).mean())


def flipping_bias(first: Array, second: Array) -> Array:
    r"""The smallest ratio of largest to smallest efficiency that undoes each share's fold change.

    With observed shares a, b and inverse efficiencies x, taxon i's fold change is one where
    :math:`\sum_j (a_j b_i / a_i - b_j) x_j = 0`. The positive and the negative terms must be
    brought level, which needs their ratio. It is infinite for the most extreme fold changes.

    >>> flipping_bias(np.array([0.2, 0.4, 0.4]), np.array([0.1, 0.5, 0.4])).round(2).tolist()
    [inf, inf, 1.0]
    """
    change = second / first
    order = np.argsort(change)
    edges = [np.searchsorted(change[order], change * (1 + step)) for step in (-1e-9, 1e-9)]
    sums = [np.r_[0, shares[order].cumsum()] for shares in (first, second)]
    above = change * sums[0][edges[0]] - sums[1][edges[0]]
    below = (sums[1][-1] - sums[1][edges[1]]) - change * (sums[0][-1] - sums[0][edges[1]])
    with np.errstate(divide="ignore", invalid="ignore"):
        needed = np.maximum(above, below) / np.maximum(np.minimum(above, below), 0)
    return np.where(np.isnan(needed), 1, needed)

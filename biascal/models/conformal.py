"""Split conformal intervals around any point estimate.

They are proved, for all measured taxa at once, for a target that is exchangeable with the
scored controls. The guarantee is marginal: over the controls and the target together.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from biascal.errors import InputError
from biascal.simplex import Array

_CUSHION = 0.1  # of an even share; keeps the score finite at 0 and 1


@dataclass(frozen=True)
class ConformalFit:
    """The columns of the measured taxa, and the scored controls' scores."""

    columns: Array
    scores: Array

    def bounds(self, estimate: Array, level: float) -> tuple[Array, Array]:
        """Every composition whose score would not rank among the worst."""
        _check_enough(len(self.scores), level, "the calibration has")
        rank = math.ceil(round((len(self.scores) + 1) * level, 9))
        reach = np.sort(self.scores)[rank - 1] * (1 + 1e-12)
        cushion = _CUSHION / estimate.shape[1]
        lower, upper = (expit(_stretch(estimate) + sign * reach) for sign in (-1, 1))
        lower, upper = (np.clip(end * (1 + 2 * cushion) - cushion, 0, 1) for end in (lower, upper))
        return lower, upper


def fewest_scored(level: float) -> int:
    """The controls needed for a finite interval.

    >>> fewest_scored(0.95), fewest_scored(0.9)
    (19, 9)
    """
    return math.ceil(round(level / (1 - level), 9))


def split_controls(nominal: Array, level: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows to fit, and rows to score: one from each of up to two thirds of the compositions."""
    order = rng.permutation(len(nominal))
    _, first, group = np.unique(nominal[order].round(9), True, True, axis=0)
    _check_enough(len(first) - 1, level, "with one kept for the fit, these controls give")
    # Only each full step of scores lowers the rank that is used; the rest serve the fit better.
    step = fewest_scored(level) + 1
    n_scored = max((2 * len(first) // 3 + 1) // step, 1) * step - 1
    scored = rng.permutation(len(first))[:n_scored]
    return np.sort(order[~np.isin(group, scored)]), np.sort(order[first[scored]])


def conformity_scores(estimate: Array, truth: Array) -> Array:
    """Each sample's largest error in cushioned log odds."""
    return np.abs(_stretch(estimate) - _stretch(truth)).max(axis=1)


def _stretch(shares: Array) -> Array:
    cushion = _CUSHION / shares.shape[1]
    return logit((shares + cushion) / (1 + 2 * cushion))


def _check_enough(scored: int, level: float, having: str) -> None:
    if scored < fewest_scored(level):
        raise InputError(
            f"--method conformal needs {fewest_scored(level)} scored controls of distinct "
            f"compositions at level {level:g}; {having} {scored}. Add controls, lower --level, "
            "or use the default method."
        )

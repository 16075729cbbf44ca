"""Operations on compositions. Taxa run along the last axis."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def closure(parts: ArrayLike) -> Array:
    """Scale parts to sum to one; parts that sum to zero have no composition and give NaN.

    >>> closure([1, 3]).tolist()
    [0.25, 0.75]
    """
    parts = np.asarray(parts, dtype=float)
    with np.errstate(invalid="ignore"):
        return parts / parts.sum(axis=-1, keepdims=True)


def centre(logs: ArrayLike) -> Array:
    """Subtract the mean over taxa, leaving missing (NaN) taxa out.

    >>> centre([1, np.nan, 3]).tolist()
    [-1.0, nan, 1.0]
    """
    logs = np.asarray(logs, dtype=float)
    known = np.maximum((~np.isnan(logs)).sum(axis=-1, keepdims=True), 1)
    return logs - np.nansum(logs, axis=-1, keepdims=True) / known


def clr(parts: ArrayLike) -> Array:
    """Centred log-ratios of positive parts.

    >>> np.exp(clr([1, 4])).round(3).tolist()
    [0.5, 2.0]
    """
    return centre(np.log(parts))


def perturb(composition: ArrayLike, efficiency: ArrayLike) -> Array:
    """The composition seen when each taxon is detected with its own efficiency.

    >>> perturb([0.5, 0.5], [1, 3]).tolist()
    [0.25, 0.75]
    """
    return closure(np.multiply(composition, efficiency))


def l1_distance(first: ArrayLike, second: ArrayLike) -> Array:
    """Sum of absolute differences: 0 for equal compositions, 2 for disjoint ones.

    >>> float(l1_distance([1, 0], [0.75, 0.25]))
    0.5
    """
    return np.abs(np.subtract(first, second)).sum(axis=-1)

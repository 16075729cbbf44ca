r"""Counts that came through a bottleneck: :math:`\psi` times a Poisson variable."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import wrightomega, xlogy

from biascal.models.lognormal.priors import DROPOUT_RATE, REAGENT_MOLECULES
from biascal.simplex import Array


def dispersion(depth: Array, molecules: ArrayLike, reagent_share: Array) -> Array:
    r"""Reads for each molecule, :math:`\psi = 1 + N/M`, of a library with :math:`N` own reads.

    Reagents bring about the same molecules to every library, so their share tells how few it had.
    """
    reagent_odds = reagent_share / np.maximum(1 - reagent_share, 1 / REAGENT_MOLECULES)
    return 1 + depth * (1 / np.asarray(molecules) + reagent_odds / REAGENT_MOLECULES)


def linearise(reads: Array, psi: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """A normal reading of a count whose log expectation is normal, by Laplace's method.

    Returns the reading, its precision, and the log of the count's marginal likelihood. The mode
    has a closed form, so a zero is a low count and needs no pseudocount. A count may also have
    dropped out to y with chance 1 / (y + 1)(y + 2), and then says nothing.
    """
    molecules = reads / psi
    curvature = wrightomega(mean + variance * molecules + np.log(variance / psi)) + 1e-300
    expected = curvature / variance
    mode = np.log(expected * psi)
    half_deviance = xlogy(molecules, molecules / expected) - molecules + expected
    # A zero has a probability, and any other count the saddlepoint density.
    normaliser = xlogy(reads > 0, 2 * np.pi * psi * reads) + np.log1p(curvature)
    evidence = -half_deviance - ((mode - mean) ** 2 / variance + normaliser) / 2
    either = np.logaddexp(evidence, np.log(DROPOUT_RATE / (reads + 1) / (reads + 2)))
    informative = np.exp(evidence - either)
    precision = informative * expected / (1 + (1 - informative) * curvature)
    return mode + molecules / expected - 1, np.maximum(precision, 1e-9), either


def count_limits(counts: Array, z: ArrayLike) -> tuple[Array, Array]:
    """Jeffreys' limits for Poisson means, by Wilson and Hilferty's cube root.

    >>> np.round(count_limits(np.array([0.0, 10.0]), 1.96), 1).tolist()
    [[0.0, 5.1], [2.5, 17.7]]
    """
    shape = counts + 0.5
    step = 1 / (3 * np.sqrt(shape))
    lower, upper = (np.maximum(1 + step * (sign * np.asarray(z) - step), 0) for sign in (-1, 1))
    return np.minimum(shape * lower * lower * lower, counts), shape * upper * upper * upper

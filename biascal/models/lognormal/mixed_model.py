"""The normal linear mixed model that each step of the fit solves.

Given the libraries' levels and factors, taxa are independent. So each taxon's own effects are
summed out first, and the cost is linear in the taxa.
"""

from typing import NamedTuple

import numpy as np

from biascal.models.lognormal.scales import Likelihood
from biascal.simplex import Array, centre

_FLAT = 1e-6  # the prior precision of a library's level


class MixedModel(NamedTuple):
    r""":math:`z_i = a + \lambda_i (f - \bar f) + Z e_i + \text{error}` for each taxon :math:`i`.

    The factors are centred, because their mean cannot be told from the size of the bias.

    Attributes
    ----------
    response, precision
        Taxa by libraries; the precision is zero where a library lacks a taxon.
    design
        :math:`Z`, libraries by effects.
    variance
        Of :math:`e`, taxa by effects.
    loading, factor_variance
        :math:`\lambda` by taxon, and the variance of :math:`f` by library.
    """

    response: Array
    precision: Array
    design: Array
    variance: Array
    loading: Array
    factor_variance: Array


class Solution:
    """The posterior of a `MixedModel`."""

    def __init__(self, model: MixedModel) -> None:
        n, root = len(model.design), np.sqrt(model.precision)
        roots = root[:, :, None] * root[:, None]
        prior = (model.design * model.variance[:, None]) @ model.design.T
        # Each taxon's precision given the levels and factors, and its product with their design.
        within = roots * np.linalg.inv(np.eye(n) + roots * prior)
        across = np.concatenate(
            [within, model.loading[:, None, None] * (within - within.mean(axis=2, keepdims=True))],
            axis=2,
        )
        joint = np.r_[across.sum(axis=0), centre(np.tensordot(model.loading, across, 1).T).T]
        joint += np.diag(np.r_[np.full(n, _FLAT), 1 / model.factor_variance])
        self._model, self._within, self._across = model, within, across
        self._covariance = np.linalg.inv(joint)
        self._shared = self._covariance @ np.tensordot(model.response, across, 2)
        self._score = (within @ model.response[..., None])[..., 0] - across @ self._shared

    @property
    def effects(self) -> Array:
        """Posterior means, taxa by effects."""
        return self._model.variance * (self._score @ self._model.design)

    def likelihood(self, design: Array) -> tuple[Array, Array]:
        """Score and information (taxa by effects) for effects that enter by this design."""
        across = design.T @ self._across
        information = (self._within @ design * design).sum(axis=1)
        return self._score @ design, information - (across @ self._covariance * across).sum(axis=2)

    def cell_likelihood(self) -> tuple[Array, Array]:
        """The same (taxa by libraries) for each cell's own error."""
        explained = (self._across @ self._covariance * self._across).sum(axis=2)
        return self._score, np.einsum("tll->tl", self._within) - explained

    def factor_likelihood(self) -> Likelihood:
        """What the data say of each library's factor."""
        variance = self._model.factor_variance
        mean, left = (part[-len(variance) :] for part in (self._shared, np.diag(self._covariance)))
        return Likelihood(mean / variance, (1 - left / variance) / variance, variance)

    def errors(self, sums: Array) -> tuple[Array, Array]:
        """Posterior covariances of some `sums` of effects (sums by effects).

        The first is within a taxon, given the levels and factors: taxa by sums by sums. The second
        is what those add to each sum: sums by taxa by taxa.
        """
        prior = self._model.variance[:, None] * sums
        with_data = prior @ self._model.design.T
        own = prior @ sums.T - with_data @ self._within @ with_data.mT
        through_levels = (with_data @ self._across).swapaxes(0, 1)
        return own, through_levels @ self._covariance @ through_levels.mT

r"""The weighted least-squares problem that every estimator solves at each step.

For sample :math:`i` of specimen :math:`s(i)` and taxon :math:`j`, minimise

.. math:: \sum_{ij} w_{ij}(z_{ij} - a_i - \alpha_{s(i)j} - x_i^\top\beta_j)^2
          + \sum_{jk}\lambda_{jk}\beta_{jk}^2.

The free level :math:`a_i` of each sample is what makes the model compositional. Given the levels,
taxa are independent and specimens drop out as means, which leaves one small block for each taxon.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import LinearOperator, cg

from biascal.simplex import Array

DIRECT_UP_TO = 256  # samples; beyond, conjugate gradients keep the cost linear
_DAMPING = 1e-11  # a shift of all taxa can be traded against the levels; this picks one answer


class Parameters(NamedTuple):
    level: Array  # samples
    specimen: Array  # specimens x taxa
    bias: Array  # columns x taxa


class Contrasts(NamedTuple):
    """Linear combinations of the parameters, one in each row."""

    specimen: Any  # sparse, contrasts x specimens
    bias: Array  # contrasts x columns

    def of(self, parameters: Parameters) -> Array:
        """Contrasts by taxa, not yet centred."""
        return self.specimen @ parameters.specimen + self.bias @ parameters.bias


@dataclass(frozen=True)
class Layout:
    """Each sample's specimen, and its row of the other columns."""

    specimen: Array
    bias: Array
    n_specimens: int

    @cached_property
    def members(self) -> Any:
        """Sums samples by specimen."""
        return summing(self.specimen, self.n_specimens)

    def predict(self, parameters: Parameters) -> Array:
        """Log abundances, samples by taxa."""
        logs = parameters.specimen[self.specimen]
        logs += self.bias @ parameters.bias
        logs += parameters.level[:, None]
        return logs


def summing(codes: Array, count: int) -> Any:
    """The matrix that sums rows by their codes; dense while that is the faster."""
    if count <= 32:
        return (np.arange(count)[:, None] == codes).astype(float)
    rows = len(codes)
    return sparse.csr_array((np.ones(rows), (codes, np.arange(rows))), (count, rows))


def reciprocal(values: Array) -> Array:
    """1 / values, and 0 where there is nothing to divide by."""
    return np.divide(1.0, values, out=np.zeros(np.shape(values)), where=values > 0)


class Blocks:
    """Each taxon's own regression, with the samples' levels taken as known."""

    def __init__(self, layout: Layout, weights: Array) -> None:
        self.layout, self.weights = layout, weights
        self.inverse_total = reciprocal(layout.members @ weights)  # specimens x taxa
        columns, taxa = layout.bias.shape[1], weights.shape[1]
        sums = np.empty((taxa, columns, layout.n_specimens))
        self.gram = np.empty((taxa, columns, columns))
        for k, column in enumerate(layout.bias.T):
            sums[:, k] = ((layout.members * column) @ weights).T
            self.gram[:, k] = weights.T @ (layout.bias * column[:, None])
        # What rounding in `gram` is relative to.
        self.size = np.einsum("jkk->j", self.gram) + weights.sum(axis=0)
        self.means = sums * self.inverse_total.T[:, None]  # taxa x columns x specimens
        self.gram -= self.means @ sums.transpose(0, 2, 1)

    def within(self, contrasts: Contrasts) -> Array:
        """What each contrast asks of the bias columns once specimens are eliminated.

        Taxa x contrasts x columns.
        """
        taxa, columns, specimens = self.means.shape
        moved = contrasts.specimen @ self.means.reshape(-1, specimens).T
        moved = moved.reshape(len(contrasts.bias), taxa, columns)
        return contrasts.bias - moved.transpose(1, 0, 2)


class System(Blocks):
    """The whole problem for fixed weights, ready for any number of right-hand sides.

    `precision` is the penalty, columns x taxa or a number. `null` projects, for each taxon, on
    the directions that neither data nor penalty determine; they are left at zero.
    """

    def __init__(
        self, layout: Layout, weights: Array, precision: Any = 0.0, null: Array | None = None
    ) -> None:
        super().__init__(layout, weights)
        self.precision = precision
        information = self.gram.copy()
        np.einsum("jkk->kj", information)[...] += precision + 1e-15 * self.size
        if null is not None:
            information += null * (self.size + 1e-12)[:, None, None]
        self.covariance = np.linalg.inv(information)  # taxa x columns x columns
        total = weights.sum(axis=1)
        self._total = np.where(total > 0, total, 1.0)

    def solve(self, scores: Array, pull: Any = 0.0, tolerance: float = 1e-10) -> Parameters:
        """The minimiser, given `scores` = w z. `pull` adds to the bias columns' right-hand side."""
        sums = self.layout.members @ scores, self.layout.bias.T @ scores + pull
        unexplained = scores.sum(axis=1) - self._back(*self._taxa(*sums))
        level = self._levels(unexplained, tolerance)
        moved = self._forward(level)
        return Parameters(level, *self._taxa(sums[0] - moved[0], sums[1] - moved[1]))

    def leverage(self) -> Array:
        """How much of each cell its own taxon's regression fits, from 0 to 1."""
        layout = self.layout
        solved = self.covariance @ self.means
        spread = (self.inverse_total + np.einsum("jks,jks->sj", solved, self.means))[
            layout.specimen
        ]
        for k, column in enumerate(layout.bias.T):
            spread += (layout.bias * column[:, None]) @ self.covariance[:, k].T
            spread -= (layout.members * (2 * column)).T @ solved[:, k].T
        return np.minimum(spread * self.weights, 1.0, out=spread)

    def level_errors(self, draws: int = 24) -> Array:
        """Rows whose outer products sum to the covariance of the levels.

        Exact up to `DIRECT_UP_TO` samples, and from `draws` fixed random draws beyond.
        """
        if len(self._total) <= DIRECT_UP_TO:
            root = np.sqrt(self._total)
            values, vectors = np.linalg.eigh(self._matrix / np.outer(root, root))
            kept = values > 1e-8
            return (vectors[:, kept] / np.sqrt(values[kept])).T / root
        rng = np.random.default_rng(0)
        root = np.sqrt(self.weights)
        shape = self.covariance.shape[1::-1]
        errors = [
            self.solve(
                root * (2.0 * rng.integers(2, size=root.shape, dtype=bool) - 1),
                np.sqrt(self.precision) * rng.standard_normal(shape),
                tolerance=1e-3,
            ).level
            for _ in range(draws)
        ]
        return np.array(errors) / np.sqrt(draws)

    def response(self, level: Array) -> Parameters:
        """How the other parameters follow a change in the levels."""
        return Parameters(level, *self._taxa(*self._forward(-level)))

    def _taxa(self, specimen_sums: Array, bias_sums: Array) -> tuple[Array, Array]:
        target = bias_sums.T[:, :, None] - self.means @ specimen_sums.T[:, :, None]
        bias = self.covariance @ target
        shift = (bias.transpose(0, 2, 1) @ self.means)[:, 0].T
        return specimen_sums * self.inverse_total - shift, bias[:, :, 0].T

    def _forward(self, level: Array) -> tuple[Array, Array]:
        layout = self.layout
        return (layout.members * level) @ self.weights, (layout.bias.T * level) @ self.weights

    def _back(self, specimen: Array, bias: Array) -> Array:
        layout = self.layout
        own = np.einsum("ij,ij->i", self.weights, specimen[layout.specimen])
        return own + np.einsum("ik,ik->i", self.weights @ bias.T, layout.bias)

    def _levels(self, unexplained: Array, tolerance: float) -> Array:
        count, total = len(unexplained), self._total
        if count <= DIRECT_UP_TO:
            return lu_solve(self._factors, unexplained, check_finite=False)

        def times(level: Array) -> Array:
            return (1 + _DAMPING) * total * level - self._back(*self._taxa(*self._forward(level)))

        level, _ = cg(
            LinearOperator((count, count), times, dtype=float),
            unexplained,
            rtol=tolerance,
            atol=1e-12 * np.linalg.norm(total),
            maxiter=500,
            M=sparse.diags_array(1 / total),
        )
        return level

    @cached_property
    def _matrix(self) -> Array:
        """The information on the levels, with all other parameters profiled out."""
        layout, weights = self.layout, self.weights
        matrix = -(weights * self.inverse_total[layout.specimen]) @ weights.T
        matrix *= layout.specimen[:, None] == layout.specimen
        step = max(1, 2**21 // max(layout.bias.size, 1))
        for start in range(0, weights.shape[1], step):
            taxa = slice(start, start + step)
            centred = layout.bias.T - self.means[taxa][:, :, layout.specimen]
            centred *= weights.T[taxa, None]
            solved = self.covariance[taxa] @ centred
            matrix -= centred.reshape(-1, len(matrix)).T @ solved.reshape(-1, len(matrix))
        return matrix + np.diag(self._total)

    @cached_property
    def _factors(self) -> Any:
        return lu_factor(self._matrix + np.diag(_DAMPING * self._total), check_finite=False)

"""Permutation tests of one group against another, on sparse values or on distances.

Samples are averaged within each unit and group. The statistic is Welch's: the squared contrast
over a variance in which each row counts as much as it does in the contrast, so that a small group
which is merely more variable does not pass for a different one.
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array
from scipy.special import erfc

from biascal.plate.impact.depth import cell_rows, with_cells
from biascal.regression.relabelling import (
    Nuisance,
    choose_relabelling,
    combine,
    discovery_rates,
    orthonormal,
)
from biascal.regression.weighted import reciprocal
from biascal.simplex import Array

PERMUTATIONS = 999
FEWEST_UNITS = 3  # in a group, and holding a taxon
_CELLS = 2**18  # labellings times taxa at once
_KNOTS = 4000  # of a null distribution, as it is kept
_TIES = 1 - 1e-6


class TaxonNull(NamedTuple):
    """Weighted scores under relabelling: the largest of each, and a table of all together."""

    bonus: Array
    largest: Array
    knots: Array
    as_high: Array  # how many scores may reach a value that is above the knot before


@dataclass(frozen=True)
class Contrast:
    """The second group against the first, with the labellings that the design allows.

    Attributes
    ----------
    average
        Rows (a unit in one group) by all samples.
    within
        The same, less each unit's mean if the groups are compared within units.
    covariates
        Rows by an orthonormal basis of what else is removed: the mean and the covariates.
    labellings
        Unit vectors over rows, clear of the covariates: the observed one, then those unlike it.
    repeats
        How many of the `PERMUTATIONS` + 1 labellings equal the observed one.
    """

    method: str
    second: Array
    units: tuple[int, int]
    average: csr_array
    within: csr_array
    covariates: Array
    labellings: Array
    weights: Array  # of each row's squared residual, for each labelling
    freedom: float
    repeats: int

    @property
    def smallest_p(self) -> float:
        """The p-value of an overwhelming difference."""
        return self.repeats / (PERMUTATIONS + 1)

    def means(self, values: csr_array) -> Array:
        """Each column's mean in the two groups, adjusted to the same covariates; never negative."""
        observed, part = self.labellings[0], self.second.mean()
        slope = observed / (observed @ self.second)
        rows = 1 / len(observed) + np.outer([-part, 1 - part], slope)
        plain, means = (
            w @ self.average @ values for w in (np.c_[~self.second, self.second].T, rows)
        )
        return np.where((plain > 0) & (means > 0), means, 0)

    def p_values(self, values: Array) -> Array:
        """Of each column of `values` (samples by a few measures)."""
        scores = _Scores(self, csr_array(values))(slice(None))
        return self._p((scores[1:] >= scores[0] * _TIES).sum(axis=0))

    def distance_p(self, distances: Array, samples: Array) -> float:
        """PERMANOVA in Welch's form, from the distances among the `samples` of this contrast."""
        within, basis = self.within[:, samples], self.covariates
        inner = within @ (within @ (-0.5 * distances**2)).T
        for _ in range(2):
            inner = (inner - basis @ (basis.T @ inner)).T
        labels, weights = self.labellings, self.weights
        fitted = labels @ inner
        signal, weighted = (fitted * labels).sum(axis=1), weights * labels
        noise = weights @ inner.diagonal() - 2 * (weighted * fitted).sum(axis=1)
        noise += signal * (weighted * labels).sum(axis=1)
        scores = np.where(signal > 1e-12, signal, 0) / np.maximum(
            noise, 1e-9 * abs(signal) + 1e-300
        )
        return float(self._p((scores[1:] >= scores[0] * _TIES).sum()))

    def holding(self, values: csr_array) -> Array:
        """The columns that are above zero in enough rows to be tested."""
        return ((self.average @ values) > 0).sum(axis=0) >= FEWEST_UNITS

    def taxon_null(self, forms: list[csr_array], weight: Array) -> TaxonNull:
        """The null distribution for `taxon_q`, in which each taxon has a `weight` of mean one.

        A p-value falls about as exp(-score / 2), so a weight adds twice its log to the score.
        """
        scores, bonus = [_Scores(self, values) for values in forms], 2 * np.log(weight)
        null = np.empty((len(self.labellings) - 1, len(weight)), np.float32)
        step = max(_CELLS // len(weight), 8)
        for start in range(0, len(null), step):
            ratio = reduce(
                np.maximum, (each(slice(1 + start, 1 + start + step)) for each in scores)
            )
            null[start : start + step] = self._chi_square(ratio) + bonus
        largest, pooled = np.sort(null.max(axis=1)), null.ravel()
        pooled.sort()
        rank = np.unique(np.geomspace(1, len(pooled), _KNOTS).round().astype(int))[::-1]
        return TaxonNull(bonus, largest, pooled[-rank].astype(float), np.r_[rank[0], rank - 1])

    def taxon_q(self, forms: list[csr_array], null: TaxonNull) -> Array:
        """Each taxon's false discovery rate, by its best score among `forms` of its values.

        A form counts only if its change has the sign of the first's. The rate is never below the
        permutation p-value of the largest score, so where no taxon differs the chance of any
        finding is the level; nor below the taxon's own approximate p-value.
        """
        each = [_Scores(self, values) for values in forms]
        agree = (one(slice(1))[0] * (one.change * each[0].change > 0) for one in each)
        own = self._chi_square(reduce(np.maximum, agree))
        scores = own + null.bonus - 1e-4  # the null is kept in single precision
        by_chance = null.as_high[np.searchsorted(null.knots, scores)] / (PERMUTATIONS + 1)
        rates = np.minimum(discovery_rates(scores, by_chance) + self.smallest_p, 1)
        overall = self._p(len(null.largest) - np.searchsorted(null.largest, scores.max()))
        return np.maximum(np.maximum(rates, overall), erfc(np.sqrt(own / 2)))

    def _chi_square(self, t_squared: Array) -> Array:
        return self.freedom * np.log1p(t_squared / self.freedom)

    def _p(self, as_high: Array) -> Array:
        return (self.repeats + as_high) / (PERMUTATIONS + 1)


def plan_contrast(
    second: Array,
    samples: Array,
    unit: Array,
    covariates: Array,
    name: str,
    rng: np.random.Generator,
) -> Contrast | None:
    """Plan the test on `samples`, an index into the other arrays, whose rows are all samples.

    Groups are compared within units if most units have both. Returns None if a group has fewer
    than `FEWEST_UNITS`, or the covariates leave nothing to compare.
    """
    codes, first = combine(unit[samples], second[samples])
    label, owner = second[samples][first], np.unique(unit[samples][first], False, True)[1]
    sizes = int((~label).sum()), int(label.sum())
    if min(sizes) < FEWEST_UNITS:
        return None
    average = csr_array((1 / np.bincount(codes)[codes], (codes, samples)), (len(first), len(unit)))
    paired = np.mean(np.bincount(owner) > 1) >= 0.5
    nuisance = Nuisance(owner * paired, (average @ covariates).round(9))
    moves = choose_relabelling(label[:, None].astype(float), nuisance, owner, name)
    if moves is None:
        return None
    observed = orthonormal(nuisance.remove(label[:, None]))
    drawn, same = moves.draw(observed, PERMUTATIONS, rng)
    labellings = np.r_[observed.T, drawn[~same, :, 0]]
    within, basis = average, np.c_[np.full(len(label), len(label) ** -0.5), nuisance.basis]
    if paired:
        members = csr_array((np.ones(len(owner)), (owner, np.arange(len(owner)))))
        centring = members.T @ sparse.diags_array(1 / np.bincount(owner)) @ members
        within, basis = csr_array(average - centring @ average), nuisance.basis

    influence = labellings**2
    free, freedom = nuisance.free - influence, nuisance.free.sum() - 1
    lone = free < 1e-6  # a row that is fitted exactly borrows the others' noise
    weights = influence * reciprocal(free * ~lone)
    weights += (influence * lone).sum(axis=1, keepdims=True) / freedom
    how = labellings, weights, freedom, 1 + int(same.sum())
    return Contrast(moves.method, label, sizes, average, within, basis, *how)


class _Scores:
    """Welch's squared t for each column, under some of the labellings.

    The residuals would be dense, so their weighted squares are expanded into sparse products.
    """

    def __init__(self, contrast: Contrast, values: csr_array) -> None:
        self._contrast, basis = contrast, contrast.covariates
        self._values = rows = contrast.within @ values
        self._slopes, self.change = basis.T @ rows, contrast.labellings[0] @ rows
        fitted = np.einsum("ck,kc->c", basis[cell_rows(rows)], self._slopes[:, rows.indices])
        self._squares = with_cells(rows, rows.data * (rows.data - 2 * fitted))
        size = np.bincount(rows.indices, rows.data**2, rows.shape[1])
        self._total = size - (self._slopes**2).sum(axis=0)
        self._varies = self._total > 1e-12 * size + 1e-24

    def __call__(self, which: slice) -> Array:
        contrast, slopes, basis = self._contrast, self._slopes, self._contrast.covariates
        labels, weights = contrast.labellings[which], contrast.weights[which]
        weighted = weights * labels
        effect = labels @ self._values
        noise = weights @ self._squares
        for column, slope in zip(basis.T, slopes, strict=True):
            noise += (weights * column) @ basis @ slopes * slope
        crossed = weighted @ self._values - weighted @ basis @ slopes
        noise += effect * (effect * (weighted * labels).sum(axis=1, keepdims=True) - 2 * crossed)
        signal = effect**2 * self._varies
        # The noise of a small group is often underestimated, so the pooled one is a floor.
        pooled = (self._total * (1 + 1e-9) - signal) / contrast.freedom
        return signal / np.maximum(np.maximum(noise, pooled), 1e-300)

"""What the data can and cannot determine: absent taxa, confounding and infinite estimates."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from biascal.errors import InputError
from biascal.regression.design import Design
from biascal.regression.formula import Term, name
from biascal.regression.weighted import Blocks, Contrasts, Layout, Parameters, System
from biascal.simplex import Array, centre


class Support:
    """The cells that a fit uses, and which contrasts of its first `fixed` columns they fix."""

    def __init__(self, layout: Layout, cells: Array, fixed: int) -> None:
        self.cells, self._whole = cells, layout
        self._layout = Layout(layout.specimen, layout.bias[:, :fixed], layout.n_specimens)
        self._blocks = Blocks(self._layout, cells.astype(float))
        values, vectors = np.linalg.eigh(self._blocks.gram)
        self.free = vectors * (values <= 1e-11 * self._blocks.size[:, None])[:, None]

    @cached_property
    def null(self) -> Array:
        """For each taxon, the projection on the directions that its cells leave free."""
        rest = (0, self._whole.bias.shape[1] - self.free.shape[1])
        return np.pad(self.free @ self.free.transpose(0, 2, 1), ((0, 0), rest, rest))

    @property
    def rank(self) -> Array:
        """How many parameters each taxon's cells determine."""
        return (self._blocks.inverse_total > 0).sum(axis=0) + (~self.free.any(axis=1)).sum(axis=1)

    def seen(self, contrasts: Contrasts) -> Array:
        """Contrasts by taxa: does the taxon have cells in every specimen that is involved?"""
        return abs(contrasts.specimen) @ (self._blocks.inverse_total == 0) == 0

    def determined(self, contrasts: Contrasts) -> Array:
        """Contrasts by taxa: do the taxon's own cells determine it, given the samples' levels?"""
        fixed = self._fixed(contrasts)
        within = self._blocks.within(fixed)
        size = abs(within).sum(axis=2) + abs(fixed.bias).sum(axis=1)
        return self.seen(contrasts) & (abs(within @ self.free).sum(axis=2) <= 1e-6 * size).T

    def estimable(self, contrasts: Contrasts) -> Array:
        """`determined`, for the largest set of two or more taxa that can be compared.

        Taxa that never meet in a sample, even through others, have no common scale.
        """
        known = self.determined(contrasts)
        drift = np.where(known, self._fixed(contrasts).of(self._drift), np.nan)
        for row in np.flatnonzero((abs(centre(drift)) > 1e-4).any(axis=1)):
            order = np.argsort(drift[row])[: known[row].sum()]
            sets = np.cumsum(np.diff(drift[row, order], prepend=-np.inf) > 1e-4)
            sizes = np.bincount(sets)
            tied = (sizes == sizes.max()).sum() > 1  # choosing would depend on the taxa's order
            known[row, order] = (sets == sizes.argmax()) & ~tied
        return known & (known.sum(axis=1, keepdims=True) > 1)

    def without_separation(self, counts: Array) -> "Support":
        """Drop the zeros that an infinite coefficient would fit exactly, as the optimum does."""
        layout, fixed = self._layout, self.free.shape[1]
        cells, positive = self.cells.copy(), Support(layout, self.cells & (counts > 0), fixed)
        cells &= (positive._blocks.inverse_total > 0)[layout.specimen]
        for taxon in np.flatnonzero(positive.free.any(axis=(1, 2))):
            zeros = np.flatnonzero(cells[:, taxon] & ~positive.cells[:, taxon])
            means = positive._blocks.means[taxon].T[layout.specimen[zeros]]
            slopes = ((layout.bias[zeros] - means) @ positive.free[taxon]).round(9)
            if slopes.any():
                cells[zeros[_can_fall(slopes)], taxon] = False
        return self if (cells == self.cells).all() else Support(self._whole, cells, fixed)

    def _fixed(self, contrasts: Contrasts) -> Contrasts:
        return Contrasts(contrasts.specimen, contrasts.bias[:, : self.free.shape[1]])

    @cached_property
    def _drift(self) -> Parameters:
        """A typical change of the parameters that leaves every fitted value as it is."""
        weights, fixed = self._blocks.weights, self.free.shape[1]
        system = System(self._layout, weights, null=self.null[:, :fixed, :fixed])
        level = np.random.default_rng(0).standard_normal(len(weights))
        return system.solve(weights * level[:, None])


def design_support(design: Design) -> Support:
    """The support of a taxon that is in every sample."""
    return Support(design.layout, np.ones((len(design.sheet), 1), dtype=bool), len(design.terms))


def confounded_terms(design: Design) -> dict[Term, list[Term]]:
    """For each bias term that other terms can imitate in part, those terms.

    A main effect that they can imitate in full is an error. A column that is free only because a
    cell of an interaction has no samples is not counted as confounded.
    """
    found = {}
    for term in design.formula.bias if design_support(design).free.any() else ():
        others = [other for other in design.formula.bias if not set(term) <= set(other)]
        alone = _gain(design, term, [other for other in others if set(other) < set(term)], ())
        gain = _gain(design, term, others, design.formula.specimen)
        if gain >= alone:
            continue
        for other in others[::-1]:
            fewer = [kept for kept in others if kept != other]
            if _gain(design, term, fewer, design.formula.specimen) == gain:
                others = fewer
        if _gain(design, term, others, ()) != gain:
            others = [design.formula.specimen, *others]
        if gain == 0 and len(term) == 1:
            raise InputError(
                f"--formula: {name(term)} is confounded with {' and '.join(map(name, others))}, "
                "so their effects cannot be told apart. Drop one of them, write the finer one as "
                "a random effect such as (1 | Lab), or add samples in which they differ."
            )
        found[term] = others
    return found


def _gain(design: Design, term: Term, others: list[Term], specimen: Term) -> int:
    """The rank that `term` adds to the others."""
    ranks = [
        design_support(design.with_terms(specimen=specimen, bias=tuple(bias), random=())).rank[0]
        for bias in (others, [*others, term])
    ]
    return int(ranks[1] - ranks[0])


def _can_fall(slopes: Array) -> Array:
    """The rows that some direction lowers while it raises none: a linear programme."""
    rows, codes = np.unique(slopes[:, slopes.any(axis=0)], axis=0, return_inverse=True)
    count, width = rows.shape
    if width == 1:
        return (slopes.any(axis=1)) & (rows.min() >= 0 or rows.max() <= 0)
    best = linprog(
        np.r_[np.zeros(width), -np.ones(count)],
        sparse.hstack([sparse.csr_array(rows), sparse.eye_array(count)]),
        np.zeros(count),
        bounds=[(None, None)] * width + [(0, 1)] * count,
    )
    return best.x[width:][codes] > 0.5

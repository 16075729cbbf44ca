"""Permutation tests of one term that respect the design.

The values to be tested are averaged within units, and the term's labels are then moved among
units, never among rows of one unit.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from biascal.errors import InputError, listing
from biascal.parallel import run_tasks
from biascal.regression.design import Design
from biascal.regression.formula import Term, name
from biascal.regression.relabelling import (
    Nuisance,
    Relabelling,
    choose_relabelling,
    combine,
    discovery_rates,
    orthonormal,
)
from biascal.regression.weighted import reciprocal, summing
from biascal.simplex import Array

_BATCH = 50  # permutations in one task, or fewer if their arrays would pass _CELLS numbers
_CELLS = 2**21


class Outcome(NamedTuple):
    statistic: float
    p_value: float
    smallest_p: float  # what this design would give if the effect were overwhelming
    share: float  # of the variation between units that the other terms leave
    taxon_statistic: Array
    taxon_p: Array
    taxon_q: Array


@dataclass(frozen=True)
class Plan(Relabelling):
    """How a term will be tested. Rows of the arrays are units, split where the term varies."""

    written: str
    reduced: Design
    full: Design
    unit: str
    n_units: int
    codes: Array  # each sample's row


def plan_test(design: Design, written: str, units: Array, unit: str) -> Plan:
    """Choose the permutations for a term, given all terms that do not contain it.

    In order of preference: labels move among units that agree in every other term, which is
    exact; or, where that leaves too little to move, what the other terms do not explain of the
    labels is permuted (between units) or has its sign flipped (within units).
    """
    term = _find(design, written)
    formula, label = design.formula, design.groups(term)
    others = [other for other in formula.bias if not set(term) <= set(other)]
    for grouping in formula.random:
        levels = design.groups(grouping)
        if set(grouping) == set(term):
            continue
        if not _constant(label, levels):
            others.append(grouping)
        elif _constant(levels, units):  # its levels, and nothing finer, are independent
            units, unit = levels, name(grouping)
    specimen = () if term == formula.specimen else formula.specimen
    others = sorted(dict.fromkeys(others), key=len)
    reduced = design.with_terms(specimen=specimen, bias=tuple(others), random=())
    full = reduced.with_terms(bias=(*others, term))

    codes, first = combine(units, label)
    count, layout = len(first), reduced.layout
    steady = (layout.bias == layout.bias[first][codes]).all(axis=0)
    links = sparse.csr_array((np.ones(len(codes)), (codes, layout.specimen)))
    group = connected_components(sparse.block_array([[None, links], [links.T, None]]))[1][:count]
    labels = full.layout.bias[first, layout.bias.shape[1] :]
    nuisance = Nuisance(group, layout.bias[first][:, steady])
    if (moves := choose_relabelling(labels, nuisance, units[first], unit)) is None:
        raise InputError(
            f"--test {written}: with {unit} as the independent unit, {name(term)} has no "
            "replication apart from the other terms, so it cannot be tested. Each of its levels "
            "needs more units, or --unit must be a finer one, such as the library."
        )

    how = written, reduced, full, unit, int(units.max()) + 1, codes
    return Plan(moves.method, moves.nuisance, moves.tested, moves.strata, moves.flip, *how)


def permutation_test(
    plan: Plan,
    values: Array | sparse.csr_array,
    permutations: int,
    rng: np.random.Generator,
    weights: Array | None = None,
) -> Outcome:
    """Test the planned term on `values` (samples by features), over all features and for each.

    `weights` say how much each feature counts in the overall statistic. A feature of weight 0,
    or one that does not vary beyond the other terms, gets NaN.

    Raises
    ------
    InputError
        If no feature varies.
    """
    weights = np.ones(values.shape[1]) if weights is None else weights
    sizes = np.bincount(plan.codes)
    totals = summing(plan.codes, len(sizes)) @ values
    totals = totals.toarray() if sparse.issparse(totals) else totals
    residuals = plan.nuisance.remove(totals / sizes[:, None])
    length = np.linalg.norm(residuals, axis=0)
    varies = (length > 1e-6) & (weights > 0)
    if not varies.any():
        raise InputError(f"--test {plan.written}: no taxon varies beyond the other terms.")
    residuals = residuals[:, varies] / length[varies] * np.sqrt(weights[varies])
    share = ((orthonormal(plan.nuisance.remove(plan.tested)).T @ residuals) ** 2).sum()
    share /= (residuals**2).sum()

    plan = replace(plan, nuisance=plan.nuisance.evened(residuals))
    statistic = _Statistic(plan.nuisance, plan.nuisance.remove(residuals))
    basis = orthonormal(plan.nuisance.remove(plan.tested))
    observed = statistic(basis[None])[0]
    size = np.clip(_CELLS // (plan.tested.shape[1] * max(residuals.shape)), 1, _BATCH)
    batches = [min(size, permutations - start) for start in range(0, permutations, size)]
    work = partial(_null_statistics, plan, statistic, basis)
    results = run_tasks(work, batches, rng, f"Testing {plan.written}")
    null = np.vstack([observed, *(statistics for statistics, _ in results)])
    same = 1 + sum(repeats for _, repeats in results)

    threshold = observed * (1 - 1e-7)
    p_values = (null >= threshold).mean(axis=0)
    taxa = np.full((3, len(varies)), np.nan)
    below = np.searchsorted(np.sort(null[:, 1:], axis=None), threshold[1:])
    rates = discovery_rates(threshold[1:], varies.sum() - below / len(null))
    taxa[:, varies] = observed[1:], p_values[1:], rates
    taxa[2] = np.maximum(taxa[1], taxa[2])
    return Outcome(observed[0], p_values[0], same / len(null), share, *taxa)


class _Statistic:
    """Welch's form of the F ratio, over all taxa and then for each.

    Each unit's residual counts in the denominator as much as the unit counts in the numerator,
    so that a small group which is merely noisier does not pass for a biased one.
    """

    def __init__(self, nuisance: Nuisance, residuals: Array) -> None:
        self._residuals, self._squares = residuals, residuals**2
        self._free, self._totals = nuisance.free, self._squares.sum(axis=0)

    def __call__(self, bases: Array) -> Array:
        """One row for each labelling, given as labellings by units by an orthonormal basis."""
        bases = bases.transpose(0, 2, 1)
        count, width, units = bases.shape
        influence = (bases**2).sum(axis=1)
        free = self._free - influence
        total = free.sum(axis=1, keepdims=True)
        lone = free < 1e-6  # a unit that is fitted exactly borrows the others' noise
        weight = influence * reciprocal(free * ~lone)
        weight += (influence * lone).sum(axis=1, keepdims=True) / total
        weighted = bases * weight[:, None]
        fitted, crossed = (
            (rows.reshape(-1, units) @ self._residuals).reshape(count, width, -1)
            for rows in (bases, weighted)
        )
        noise = weight @ self._squares
        noise += (fitted * (weighted @ bases.transpose(0, 2, 1) @ fitted - 2 * crossed)).sum(axis=1)
        signal = (fitted**2).sum(axis=1)
        noise = np.maximum(noise, 1e-6 * signal + 1e-300)
        # One taxon's noise in a small group is often underestimated, so the pooled one is a floor.
        pooled = (self._totals - signal) * width / total
        return np.c_[signal.sum(axis=1) / noise.sum(axis=1), signal / np.maximum(noise, pooled)]


def _null_statistics(
    plan: Plan, statistic: _Statistic, observed: Array, count: int, rng: np.random.Generator
) -> tuple[Array, int]:
    """Statistics of `count` rearrangements, and how many only repeat the observed labels."""
    bases, repeats = plan.draw(observed, count, rng)
    return statistic(bases), int(repeats.sum())


def _find(design: Design, written: str) -> Term:
    formula = design.formula
    terms = [term for term in (formula.specimen, *formula.bias, *formula.random) if term]
    columns = {part.strip(" `") for part in written.split(":")}
    for term in terms:
        if set(term) == columns or name(term) == written:
            return term
    raise InputError(f"--test {written}: the formula's terms are {listing(map(name, terms))}.")


def _constant(values: Array, groups: Array) -> bool:
    return len(combine(groups, values)[1]) == len(np.unique(groups))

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
from biascal.regression.weighted import reciprocal, summing
from biascal.simplex import Array

_BATCH = 50  # permutations in one task, or fewer if their arrays would pass _CELLS numbers
_CELLS = 2**21
_RANK = 1e-7  # a smaller singular value counts as zero


class Outcome(NamedTuple):
    statistic: float
    p_value: float
    smallest_p: float  # what this design would give if the effect were overwhelming
    share: float  # of the variation between units that the other terms leave
    taxon_statistic: Array
    taxon_p: Array
    taxon_q: Array


class _Nuisance:
    """Scales values by unit, then removes the groups' means and the other terms' `columns`."""

    def __init__(self, group: Array, columns: Array, scale: Array | None = None) -> None:
        self.group, self.columns = group, columns
        self._scale = (np.ones(len(group)) if scale is None else scale)[:, None]
        self._members = summing(group, group.max() + 1)
        self._direction = self._scale / np.sqrt(self._members @ self._scale**2)[group]
        self._basis = _basis(self._centre(columns))
        self.free = 1 - self._direction[:, 0] ** 2 - (self._basis**2).sum(axis=1)

    def remove(self, values: Array) -> Array:
        centred = self._centre(values)
        return centred - self._basis @ (self._basis.T @ centred)

    def evened(self, values: Array) -> "_Nuisance":
        """Scaled to make all units equally noisy, which permuting them takes for granted.

        The labels play no part, so an exact test stays exact. With few taxa, little is changed.
        """
        evened, taxa, variance = self, values.shape[1], np.ones(len(values))
        for _ in range(4):
            squares = (evened.remove(values) ** 2).sum(axis=1)
            seen = evened.free > 1e-6
            own = variance * squares * reciprocal(evened.free * seen)
            variance = (taxa * np.where(seen, own / own[seen].mean(), 1) + 5) / (taxa + 5)
            evened = _Nuisance(self.group, self.columns, variance**-0.5)
        return evened

    def _centre(self, values: Array) -> Array:
        scaled = values * self._scale
        return scaled - self._direction * (self._members @ (scaled * self._direction))[self.group]


@dataclass(frozen=True)
class Plan:
    """How a term will be tested. Rows of the arrays are units, split where the term varies."""

    written: str
    reduced: Design
    full: Design
    unit: str
    n_units: int
    method: str
    codes: Array  # each sample's row
    nuisance: _Nuisance
    tested: Array
    strata: Array  # rows are permuted within these, or else each has its sign flipped whole
    flip: bool

    def shuffle(self, rng: np.random.Generator) -> Array:
        if self.flip:
            return self.tested * rng.choice([-1.0, 1.0], self.strata.max() + 1)[self.strata, None]
        return shuffle_within(self.tested, self.strata, rng)


def shuffle_within(rows: Array, strata: Array, rng: np.random.Generator) -> Array:
    """The rows in a random order in which each stays in its stratum."""
    shuffled = np.empty_like(rows)
    shuffled[np.argsort(strata, kind="stable")] = rows[np.lexsort([rng.random(len(rows)), strata])]
    return shuffled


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

    codes, first = _combine(units, label)
    count, layout = len(first), reduced.layout
    steady = (layout.bias == layout.bias[first][codes]).all(axis=0)
    links = sparse.csr_array((np.ones(len(codes)), (codes, layout.specimen)))
    group = connected_components(sparse.block_array([[None, links], [links.T, None]]))[1][:count]
    columns = layout.bias[first][:, steady]
    nuisance = _Nuisance(group, columns)
    labels = full.layout.bias[first, layout.bias.shape[1] :]
    tested = _basis(nuisance.remove(labels))
    if not 0 < tested.shape[1] < round(nuisance.free.sum()):
        raise InputError(
            f"--test {written}: with {unit} as the independent unit, {name(term)} has no "
            "replication apart from the other terms, so it cannot be tested. Each of its levels "
            "needs more units, or --unit must be a finer one, such as the library."
        )

    owner, n_units = units[first], int(units.max()) + 1
    split, flip = count > n_units, False
    strata = _combine(group, *columns.T, owner * split)[0]
    where = f"within each {unit}" if split else f"among {unit} units"
    if _movable(tested, strata) >= 0.5:
        method, tested = f"restricted permutation {where}", labels
    elif split:
        method, strata, flip = f"sign flips of each {unit}", owner, True
    else:
        method = f"residual permutation {where}"
        strata = group if np.bincount(group).mean() >= 4 else np.zeros(count, dtype=int)
    how = unit, n_units, method
    return Plan(written, reduced, full, *how, codes, nuisance, tested, strata, flip)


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
    share = ((_basis(plan.nuisance.remove(plan.tested)).T @ residuals) ** 2).sum()
    share /= (residuals**2).sum()

    plan = replace(plan, nuisance=plan.nuisance.evened(residuals))
    statistic = _Statistic(plan.nuisance, plan.nuisance.remove(residuals))
    basis = _basis(plan.nuisance.remove(plan.tested))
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
    taxa[:, varies] = observed[1:], p_values[1:], _discovery_rates(null[:, 1:], threshold[1:])
    taxa[2] = np.maximum(taxa[1], taxa[2])
    return Outcome(observed[0], p_values[0], same / len(null), share, *taxa)


class _Statistic:
    """Welch's form of the F ratio, over all taxa and then for each.

    Each unit's residual counts in the denominator as much as the unit counts in the numerator,
    so that a small group which is merely noisier does not pass for a biased one.
    """

    def __init__(self, nuisance: _Nuisance, residuals: Array) -> None:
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
    units, width = observed.shape
    bases = np.empty((0, units, width))
    while missing := count - len(bases):
        labels = plan.nuisance.remove(np.hstack([plan.shuffle(rng) for _ in range(missing)]))
        stacked = labels.reshape(units, missing, -1).transpose(1, 0, 2)
        vectors, values, _ = np.linalg.svd(stacked, full_matrices=False)
        # A more confounded labelling is not comparable.
        bases = np.r_[bases, vectors[(values > _RANK).sum(axis=1) == width, :, :width]]
    return statistic(bases), (((observed.T @ bases) ** 2).sum(axis=(1, 2)) > width - 1e-6).sum()


def _discovery_rates(null: Array, observed: Array) -> Array:
    """At each taxon's statistic: taxa that chance puts as high, over taxa that are as high."""
    by_chance = (null.size - np.searchsorted(np.sort(null, axis=None), observed)) / len(null)
    order = np.argsort(observed)
    found = len(observed) - np.searchsorted(observed[order], observed)
    rates = np.empty(len(observed))
    rates[order] = np.minimum.accumulate((by_chance / found)[order])
    return np.minimum(rates, 1)


def _find(design: Design, written: str) -> Term:
    formula = design.formula
    terms = [term for term in (formula.specimen, *formula.bias, *formula.random) if term]
    columns = {part.strip(" `") for part in written.split(":")}
    for term in terms:
        if set(term) == columns or name(term) == written:
            return term
    raise InputError(f"--test {written}: the formula's terms are {listing(map(name, terms))}.")


def _basis(columns: Array) -> Array:
    vectors, values, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, values > _RANK]


def _combine(*keys: Array) -> tuple[Array, Array]:
    """A code for each distinct combination of the keys, and the first row that has it."""
    _, first, codes = np.unique(np.column_stack(keys), True, True, axis=0)
    return codes, first


def _constant(values: Array, groups: Array) -> bool:
    return len(_combine(groups, values)[1]) == len(np.unique(groups))


def _movable(basis: Array, strata: Array) -> float:
    """The share of the term's information that lies within strata."""
    return float((_Nuisance(strata, basis[:, :0]).remove(basis) ** 2).sum() / basis.shape[1])

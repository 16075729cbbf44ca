"""Which labels a permutation test may move, for `compare` and `impact` alike.

Rows are independent units, each split in parts where the tested label varies within it.
"""

from dataclasses import dataclass

import numpy as np

from biascal.regression.cells import summing
from biascal.regression.weighted import reciprocal
from biascal.simplex import Array

_RANK = 1e-7  # a smaller singular value counts as zero


class Nuisance:
    """Scales values by unit, then removes the groups' means and the other terms' `columns`."""

    def __init__(self, group: Array, columns: Array, scale: Array | None = None) -> None:
        self.group, self.columns = group, columns
        self._scale = (np.ones(len(group)) if scale is None else scale)[:, None]
        self._members = summing(group, group.max() + 1)
        self._direction = self._scale / np.sqrt(self._members @ self._scale**2)[group]
        self.basis = orthonormal(self._centre(columns))
        self.free = 1 - self._direction[:, 0] ** 2 - (self.basis**2).sum(axis=1)

    def remove(self, values: Array) -> Array:
        centred = self._centre(values)
        return centred - self.basis @ (self.basis.T @ centred)

    def evened(self, values: Array) -> "Nuisance":
        """Scaled to make all units equally noisy, which permuting them takes for granted.

        The labels play no part, so an exact test stays exact. With few taxa, little is changed.
        """
        evened, taxa, variance = self, values.shape[1], np.ones(len(values))
        for _ in range(4):
            squares = (evened.remove(values) ** 2).sum(axis=1)
            seen = evened.free > 1e-6
            own = variance * squares * reciprocal(evened.free * seen)
            variance = (taxa * np.where(seen, own / own[seen].mean(), 1) + 5) / (taxa + 5)
            evened = Nuisance(self.group, self.columns, variance**-0.5)
        return evened

    def _centre(self, values: Array) -> Array:
        scaled = values * self._scale
        return scaled - self._direction * (self._members @ (scaled * self._direction))[self.group]


@dataclass(frozen=True)
class Relabelling:
    """How the `tested` columns (rows by their number) are rearranged under the null."""

    method: str
    nuisance: Nuisance
    tested: Array
    strata: Array  # rows are permuted within these, or else each has its sign flipped whole
    flip: bool

    def shuffle(self, rng: np.random.Generator) -> Array:
        if self.flip:
            return self.tested * rng.choice([-1.0, 1.0], self.strata.max() + 1)[self.strata, None]
        return shuffle_within(self.tested, self.strata, rng)

    def draw(self, observed: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Random labellings, and which of them only repeat the `observed` one.

        Each is an orthonormal basis (rows by columns) of what the nuisance leaves of the labels.
        """
        rows, width = observed.shape
        bases = np.empty((0, rows, width))
        while missing := count - len(bases):
            labels = self.nuisance.remove(np.hstack([self.shuffle(rng) for _ in range(missing)]))
            stacked = labels.reshape(rows, missing, -1).transpose(1, 0, 2)
            vectors, values, _ = np.linalg.svd(stacked, full_matrices=False)
            # A more confounded labelling is not comparable.
            bases = np.r_[bases, vectors[(values > _RANK).sum(axis=1) == width, :, :width]]
        return bases, ((observed.T @ bases) ** 2).sum(axis=(1, 2)) > width - 1e-6


def choose_relabelling(
    labels: Array, nuisance: Nuisance, owner: Array, unit: str
) -> Relabelling | None:
    """The rearrangements of `labels`, or None if the nuisance leaves them no replication.

    `owner` is each row's unit, and `unit` their name. In order of preference: labels move among
    units that agree in every other term, which is exact; or, where that leaves too little to
    move, what the other terms do not explain of the labels is permuted (between units) or has
    its sign flipped (within units).
    """
    tested, group = orthonormal(nuisance.remove(labels)), nuisance.group
    if not 0 < tested.shape[1] < round(nuisance.free.sum()):
        return None
    split = len(np.unique(owner)) < len(owner)
    strata = combine(group, *nuisance.columns.T, owner * split)[0]
    where = f"within each {unit}" if split else f"among {unit} units"
    if _movable(tested, strata) >= 0.5:
        return Relabelling(f"restricted permutation {where}", nuisance, labels, strata, False)
    if split:
        return Relabelling(f"sign flips of each {unit}", nuisance, tested, owner, True)
    strata = group if np.bincount(group).mean() >= 4 else np.zeros(len(group), dtype=int)
    return Relabelling(f"residual permutation {where}", nuisance, tested, strata, False)


def shuffle_within(rows: Array, strata: Array, rng: np.random.Generator) -> Array:
    """The rows in a random order in which each stays in its stratum."""
    shuffled = np.empty_like(rows)
    shuffled[np.argsort(strata, kind="stable")] = rows[np.lexsort([rng.random(len(rows)), strata])]
    return shuffled


def discovery_rates(observed: Array, by_chance: Array) -> Array:
    """False discovery rates, given how many taxa chance puts as high as each `observed` one.

    A threshold's rate is that number over the taxa that are as high; a taxon gets the least rate
    among the thresholds that it passes.
    """
    order = np.argsort(observed)
    found = len(observed) - np.searchsorted(observed[order], observed[order])
    rates = np.empty(len(observed))
    rates[order] = np.minimum.accumulate(by_chance[order] / found)
    return np.minimum(rates, 1)


def orthonormal(columns: Array) -> Array:
    """A basis of the space that the columns span."""
    vectors, values, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, values > _RANK]


def combine(*keys: Array) -> tuple[Array, Array]:
    """A code for each distinct combination of the keys, and the first row that has it."""
    _, first, codes = np.unique(np.column_stack(keys), True, True, axis=0)
    return codes, first


def _movable(basis: Array, strata: Array) -> float:
    """The share of the term's information that lies within strata."""
    return float((Nuisance(strata, basis[:, :0]).remove(basis) ** 2).sum() / basis.shape[1])

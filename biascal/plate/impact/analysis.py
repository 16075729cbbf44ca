"""Every analysis of the groups, under one set of efficiencies."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from biascal.plate.impact import measures
from biascal.plate.impact.contrast import Contrast, TaxonNull
from biascal.plate.impact.depth import cell_rows, thin, with_cells
from biascal.plate.impact.measures import HALF_A_READ
from biascal.simplex import Array

OVERALL = ("shannon", "simpson", "bray-curtis", "aitchison")
BY_TAXON = ("share", "ratio")


class Pair(NamedTuple):
    """One group against the first.

    `contrasts` holds the test by the declared unit, then one by each column that nests in the
    groups; None stands for one that cannot be made. `for_distances` is the same on `near`, the
    samples between which distances are taken.
    """

    members: tuple[Array, Array]
    contrasts: list[Contrast | None]
    near: Array
    for_distances: list[Contrast | None]


class Findings(NamedTuple):
    """Effects and p-values: of `OVERALL`, then of each taxon's share, then of its ratio.

    `p_value` is by the declared unit, and `strict_p` the largest by any; NaN if there is no test.
    """

    effect: Array
    p_value: Array
    strict_p: Array


class Values(NamedTuple):
    """What is tested. `roots` has the fourth roots of the shares, and of the ratios."""

    shares: csr_array
    logged: csr_array
    diversity: Array
    roots: tuple[csr_array, csr_array]


@dataclass(frozen=True)
class Study:
    """Samples by taxa. The three tables store the same cells, some of them as zeros.

    Attributes
    ----------
    reads, rarefied
        As sequenced, and at one depth.
    for_ratios, ratio_rate
        `rarefied`, thinned further at each sample's rate towards one amount of the reference.
        Otherwise a bloom of one taxon, which leaves fewer reads to the rest, would hide rare taxa.
    batch
        Each sample's row in a table of log efficiencies.
    reference
        The column that ratios are taken to; None for `measures.typical_amount`.
    """

    reads: csr_array
    rarefied: csr_array
    for_ratios: csr_array
    ratio_rate: Array
    batch: Array
    reference: int | None

    @classmethod
    def of(
        cls, reads: csr_array, rarefied: csr_array, reference: int | None, rng: np.random.Generator
    ) -> Self:
        """Add the table for ratios, thinned to the reference's lowest decile, at most fivefold."""
        batch = np.zeros(reads.shape[0], int)
        amount = _reference(rarefied, reference, np.ones(len(batch)))
        decile, median = np.quantile(amount[rarefied.sum(axis=1) > 0], [0.1, 0.5])
        rate = np.minimum(max(decile, median / 5) / amount, 1)
        thinned = with_cells(rarefied, thin(rarefied.data, rate[cell_rows(rarefied)], rng))
        return cls(reads, rarefied, thinned, rate, batch, reference)

    def corrected(self, own_part: Array, batch: Array) -> Self:
        """In batches, with each cell's `own_part` of its reads; under half a read is none."""
        tables = {"reads": with_cells(self.reads, self.reads.data * own_part)}
        for name in ("rarefied", "for_ratios"):
            own = getattr(self, name).data * own_part
            tables[name] = with_cells(self.reads, own * (own >= HALF_A_READ))
        return replace(self, batch=batch, **tables)

    def measure(
        self, log_efficiency: Array, factor: Array | None = None
    ) -> tuple[Values, csr_array]:
        """The values under efficiencies (batches by taxa), and the shares from all reads.

        A `factor` by cell, if given, turns reads into shares instead.
        """
        row, inverse = cell_rows(self.reads), np.exp(-log_efficiency)
        cell = self.batch[row] * inverse.shape[1] + self.reads.indices
        correct = inverse.take(cell)
        factor = correct if factor is None else factor
        amounts = with_cells(self.reads, self.rarefied.data * correct)
        shares = measures.shares_of(with_cells(self.reads, self.rarefied.data * factor))
        zero = inverse[self.batch, self.reference or 0]
        ratios = self.for_ratios.data * correct
        ratios /= (_reference(amounts, self.reference, zero) * self.ratio_rate)[row]
        roots = [with_cells(shares, np.sqrt(np.sqrt(x))) for x in (shares.data, ratios)]
        # What all batches share cancels from differences of logs, so zeros need not be scaled.
        between = np.exp(log_efficiency.mean(axis=0) - log_efficiency).take(cell)
        logged = with_cells(shares, self.rarefied.data * between)
        diversity = np.c_[measures.shannon(shares), measures.simpson(shares)]
        whole = measures.shares_of(with_cells(shares, self.reads.data * factor))
        return Values(shares, logged, diversity, (roots[0], roots[1])), whole


class Tests:
    """The tests of one pair. The taxa's null distributions are computed once, on `values`.

    The scores are studentised, so those nulls serve for values under nearby efficiencies too.
    """

    def __init__(self, pair: Pair, values: Values, priority: Array) -> None:
        self.pair, self._taxa = pair, []
        self._nulls: list[list[TaxonNull | None]] = []
        for roots in values.roots:
            main = pair.contrasts[0]
            taxa = np.flatnonzero(main.holding(roots)) if main else np.zeros(0, int)
            # A quarter of the weight is spread evenly, so that rare taxa can be found too.
            weight = (1 + 3 * priority[taxa] * len(taxa) / (priority[taxa].sum() or 1)) / 4
            tested, usable = _forms(roots[:, taxa]), len(taxa) > 0
            self._taxa.append(taxa)
            self._nulls.append(
                [c.taxon_null(tested, weight) if c and usable else None for c in pair.contrasts]
            )

    def __call__(self, values: Values, distances: bool = True) -> Findings:
        pair, width = self.pair, values.shares.shape[1]
        effect = np.full(len(OVERALL) + 2 * width, np.nan)
        p = np.full((len(pair.contrasts), len(effect)), np.nan)
        effect[:2] = np.diff(self._means(csr_array(values.diversity)), axis=0)
        for row, contrast in enumerate(pair.contrasts):
            p[row, :2] = contrast.p_values(values.diversity) if contrast else np.nan
        if distances and all(map(len, pair.members)):
            near, second = pair.near, np.isin(pair.near, pair.members[1])
            kinds = (measures.bray_curtis, values.shares), (measures.aitchison, values.logged)
            for at, (distance, table) in enumerate(kinds, 2):
                between = distance(table[near])
                effect[at] = between[np.ix_(second, ~second)].mean()
                p[:, at] = [
                    c.distance_p(between, near) if c else np.nan for c in pair.for_distances
                ]
        starts = len(OVERALL), len(OVERALL) + width
        for at, roots, taxa, nulls in zip(
            starts, values.roots, self._taxa, self._nulls, strict=True
        ):
            with np.errstate(divide="ignore", invalid="ignore"):
                effect[at : at + width] = 4 * np.diff(np.log(self._means(roots)), axis=0)
            tested = _forms(roots[:, taxa])
            for row, (contrast, null) in enumerate(zip(pair.contrasts, nulls, strict=True)):
                p[row, at + taxa] = contrast.taxon_q(tested, null) if contrast and null else np.nan
        return Findings(effect, p[0], p.max(axis=0))

    def _means(self, values: csr_array) -> Array:
        if contrast := self.pair.contrasts[0]:
            return contrast.means(values)
        return np.array([values[r].sum(axis=0) / (len(r) or np.nan) for r in self.pair.members])


def priorities(values: Values) -> Array:
    """What each taxon weighs among many tests; the groups play no part.

    It is the mean square root of its share, times the fourth power of its prevalence.
    """
    return values.shares.sqrt().sum(axis=0) * (values.shares > 0).mean(axis=0) ** 4


def _forms(roots: csr_array) -> list[csr_array]:
    """Roots show a large change in a few samples, and ranks a small one in an erratic taxon."""
    return [roots, measures.ranks(roots)]


def _reference(amounts: csr_array, column: int | None, read: Array) -> Array:
    """Each sample's amount of the reference, where `read` is the amount of one of its reads."""
    if column is None:
        return measures.typical_amount(amounts)
    return np.maximum(amounts[:, [column]].toarray()[:, 0], HALF_A_READ * read)
